"""Exact checks of what an answer claims."""
