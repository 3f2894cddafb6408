"""Measures a judge on labelled examples. `keelwatch judge check` is its command."""
