"""The log and the live state, and the two runtimes that provide them: embedded and cluster."""
