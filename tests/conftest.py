import contextlib
import gc
import os

import pytest

from tests.support import processes
from tests.support.forks import ForkServer
from tests.support.needs import SKIPPED

# As the command does. Idle threads of the matrix library spin, and take the cores from other tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Logfire's plugin would have every process that the tests start import Logfire.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
# Pydantic AI would ask its makers' host for the latest version.
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
# botocore would ask a cloud's metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

RUNTIMES = ["embedded", pytest.param("cluster", marks=pytest.mark.cluster)]


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch, tmp_path_factory):
    for name in os.environ:
        if name.startswith("KEELWATCH_") and not name.startswith("KEELWATCH_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KEELWATCH_SPOOL_DIR", str(tmp_path_factory.mktemp("spool")))


@pytest.fixture(scope="session")
def fork_server():
    with contextlib.closing(ForkServer()) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def _forks(fork_server, request):
    processes.fork_server = None if request.node.get_closest_marker("no_forks") else fork_server


def _service(kind, tmp_path_factory):
    from tests.support import services

    service = getattr(services, kind)(tmp_path_factory.mktemp(kind.lower()))
    yield service
    if service.process:
        service.process.kill()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from _service("Kafka", tmp_path_factory)


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    yield from _service("Redis", tmp_path_factory)


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory):
    yield from _service("ClickHouse", tmp_path_factory)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    yield from _service("SeaweedFS", tmp_path_factory)


def _deployment(runtime, folder, request):
    from tests.support.deployments import Deployment

    needed = [request.getfixturevalue(name) for name in ("kafka", "redis", "clickhouse") if runtime == "cluster"]
    with Deployment(folder, needed or None) as deployment:
        yield deployment
    if deployment.is_cluster:
        deployment.clickhouse.drop(deployment.namespace)


@pytest.fixture
def embedded(tmp_path, request):
    """A new embedded store, with nothing started."""
    yield from _deployment("embedded", tmp_path, request)


@pytest.fixture
def cluster(tmp_path, request):
    """A new namespace on the shared services, with nothing started."""
    yield from _deployment("cluster", tmp_path, request)


@pytest.fixture(params=RUNTIMES)
def deployment(tmp_path, request):
    yield from _deployment(request.param, tmp_path, request)


@pytest.fixture(scope="module", params=RUNTIMES)
def shared_deployment(tmp_path_factory, request):
    """One for all the tests of a module, with nothing started."""
    yield from _deployment(request.param, tmp_path_factory.mktemp("shared"), request)


@pytest.fixture(scope="module", params=RUNTIMES)
def served(tmp_path_factory, request):
    """A running Keelwatch that a module's tests share. Each test uses agents of its own."""
    for deployment in _deployment(request.param, tmp_path_factory.mktemp("served"), request):
        yield deployment.start()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives for good. Searching it for garbage would take half a second each time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """By its name `upgrade/` would be last, and its long files would leave the other workers idle."""
    items.sort(key=lambda item: not item.path.is_relative_to(config.rootpath / "tests" / "upgrade"))


def pytest_terminal_summary(terminalreporter):
    if SKIPPED:
        terminalreporter.section("NOT TESTED ON THIS MACHINE", red=True, bold=True)
        for reason in sorted(SKIPPED):
            terminalreporter.line(reason, red=True)
