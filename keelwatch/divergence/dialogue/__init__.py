"""A conversation as the judge reads it: numbered by turn, and cut to a budget."""
