"""Tells receivers of incidents."""
