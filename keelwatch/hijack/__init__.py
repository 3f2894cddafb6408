"""Traces a tool call to who asked for it: the user, the system prompt, or a passage in a tool's result."""
