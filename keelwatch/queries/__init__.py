"""Reads the sealed history."""
