"""What to do when a test needs something that this machine lacks."""

import os

import pytest

SKIPPED = set()


def missing(reason):
    """Skip the test, except in CI, where everything must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    SKIPPED.add(reason)
    pytest.skip(reason)
