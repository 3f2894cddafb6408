"""Where events come from: the SDK, Claude Code's hook, files and OpenTelemetry."""
