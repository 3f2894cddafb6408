"""Finds secrets and personal data in events, and replaces them with marks."""

from keelwatch.records.masking.masker import Masker

__all__ = ["Masker"]
