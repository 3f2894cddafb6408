"""The score of one event, and the tests for drift over many."""
