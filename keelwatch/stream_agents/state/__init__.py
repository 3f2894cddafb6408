"""What the live state holds: a file for each collection."""
