"""Finds the shortest rule behind some data, and trusts it only as far as it predicts data that it was not fitted to."""

from keelwatch.claims.generators.sequences import collapse_numbers as collapse

__all__ = ["collapse"]
