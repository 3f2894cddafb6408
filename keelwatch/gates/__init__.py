"""Checks that run before and after a tool."""
