"""The plain install is small, and the SDK needs nothing of the server's."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT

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


@pytest.mark.install
def test_the_plain_install_works_and_stays_under_30_mb(receiver, tmp_path):
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "venv/bin/python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv"], check=True)
    # With byte code, as pip installs it.
    subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python, ROOT], check=True)
    use(python, receiver, tmp_path)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    size = sum(path.stat().st_size for path in packages.rglob("*") if path.is_file())
    print(f"The plain install takes {size / 1e6:.1f} MB.")
    assert {path.name for path in packages.iterdir()} & HEAVY == set()
    assert size < 30e6
