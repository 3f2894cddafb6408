"""The SDK: `Monitor`, and how its events reach Keelwatch."""
