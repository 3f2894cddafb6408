"""The stages, and the two runtimes that run them."""
