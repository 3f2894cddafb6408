"""The interfaces of the log and of the live state. Each runtime implements both."""
