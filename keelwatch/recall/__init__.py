"""Finds earlier tool calls: the index, and the search over it."""
