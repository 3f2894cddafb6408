"""The hash chain, its keys and its verifier."""
