"""The tools stage, which checks and indexes tool calls."""
