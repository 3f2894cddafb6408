"""Finds the shortest rule behind some data, and trusts it only as far as it predicts what it was not fitted to."""

from keelwatch.claims.generators.generator import Generator
from keelwatch.claims.generators.surfaces import cast, collapse, same_generator, transcode

__all__ = ["Generator", "cast", "collapse", "same_generator", "transcode"]
