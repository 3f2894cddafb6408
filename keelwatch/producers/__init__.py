"""Where events come from: the SDK and the file readers."""
