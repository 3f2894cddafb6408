"""The plain install is small, and the SDK needs nothing of the server's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.processes import free_port

USE = """
import sys
import keelwatch, keelwatch.testing
with keelwatch.Monitor(sys.argv[1], agent_id="bot") as monitor, keelwatch.context(conversation_id="c1"):
    assert monitor.status(30).kernel
    monitor.emit("q", "r", metadata={"plan": "pro"})
import keelwatch.producers.sdk.transports as transports
transports.preload("kafka://")
print(*{name.partition(".")[0] for name in sys.modules})
"""
EMIT = """
import sys, keelwatch
keelwatch.Monitor(sys.argv[1], agent_id="bot").emit("Is it kept?", "Yes.")
"""
UV = Path(sys.executable).with_name("uv")
HEAVY = {"numpy", "faust", "chdb", "clickhouse_connect", "redis", "fastapi", "openai", "anthropic", "langchain_core"}


def use(python, receiver, folder):
    done = subprocess.run([python, "-c", USE, receiver.url], capture_output=True, text=True, cwd=folder, timeout=90)
    assert done.returncode == 0, done.stderr
    assert receiver.requests_said == ["q"]
    return set(done.stdout.split())


def test_using_the_sdk_loads_nothing_heavy_even_where_it_is_installed(receiver, tmp_path):
    loaded = use(sys.executable, receiver, tmp_path)
    assert "aiokafka" in loaded
    assert loaded & HEAVY == set()


def install(python, requirement):
    # With byte code, as pip installs it.
    subprocess.run([UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", python, requirement], check=True)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    install(folder / "bin/python", ROOT)
    return folder


@pytest.mark.install
def test_the_plain_install_works_and_stays_under_30_mb(plain, receiver, tmp_path):
    use(plain / "bin/python", receiver, tmp_path)
    (packages,) = plain.glob("lib/*/site-packages")
    size = sum(path.stat().st_size for path in packages.rglob("*") if path.is_file())
    print(f"The plain install takes {size / 1e6:.1f} MB.")
    assert {path.name for path in packages.iterdir()} & HEAVY == set()
    assert size < 30e6


@pytest.mark.install
def test_without_the_kafka_extra_an_app_runs_on_and_its_events_wait_in_the_spool(plain, tmp_path):
    url = f"kafka://127.0.0.1:{free_port()}"
    done = subprocess.run([plain / "bin/python", "-c", EMIT, url], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0
    assert done.stderr.count('pip install ".[kafka]"') == 1
    spooled = [path.read_bytes() for path in Path(os.environ["KEELWATCH_SPOOL_DIR"]).rglob("*") if path.is_file()]
    assert b"".join(spooled).count(b"Is it kept?") == 1
