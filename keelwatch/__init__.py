"""Keelwatch."""
