"""The pytest plugin of `make quick`, which keeps to the tests that run in one process and need no service.

A test is left out for the fixtures that it uses, or skipped at the moment that it reaches for a service, for public
data or for another Python. So a new test falls on the right side with no mark.
"""

import sys
from pathlib import Path

import clickhouse_connect
import pytest

from tests.support import data, deployments, processes, services

SLOW_MARKS = {"slow", "cluster", "install", "litellm", "transformers"}
SLOW_FIXTURES = {"kafka", "redis", "clickhouse", "s3", "chromium", "minilm"}
"""The last is the ONNX model, which takes seconds to embed the examples of a kernel's rules."""

_PYTHON_PROGRAMS = str(Path(sys.executable).parent)
_connect = clickhouse_connect.get_client


def _skipper(need):
    def skip(*_arguments, **_options):
        pytest.skip(f"`make quick` does without {need}", allow_module_level=True)

    return skip


def _no_other_python(event, arguments):
    if event == "subprocess.Popen" and _PYTHON_PROGRAMS in str(arguments[1]):
        _skipper("other processes")()


# On import, since test modules take these by name.
data.public_file = _skipper("public data")
services.program = services.Kafka.__init__ = _skipper("services")
processes.Process.start = deployments.Deployment.__init__ = _skipper("other processes")


@pytest.hookimpl(tryfirst=True)
def pytest_collection():
    """No sooner, since pytest starts its own workers before this."""
    sys.addaudithook(_no_other_python)


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        return SLOW_FIXTURES.intersection(item.fixturenames) or any(map(item.get_closest_marker, SLOW_MARKS))

    config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
    items[:] = [item for item in items if not is_slow(item)]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A test with a store takes about a second, so only those marked `quick` get the embedded ClickHouse."""
    clickhouse_connect.get_client = _connect if item.get_closest_marker("quick") else _skipper("ClickHouse")
