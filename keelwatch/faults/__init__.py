"""Semantic faults in tool results, and the checks that catch them."""
