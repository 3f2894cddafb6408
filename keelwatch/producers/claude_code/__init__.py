"""The hook that gates and reports Claude Code's tool calls."""
