"""All that the manual shows and the tests do not run. Each is checked as far as it can be."""

import re
import shlex
import subprocess
import tomllib

import yaml

from tests.support.data import ROOT
from tests.support.kubernetes import CHART, helm
from tests.support.services import program

DIAGRAMS = {"architecture": " apps: SDK", "ledger": "hash       = "}
"""How each `text` block begins that is no program's output."""


def _succeeds(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def make(reader, arguments):
    """CI is itself `make test`, and tests/acceptance/test_install.py runs the demo. The target must exist."""
    _succeeds("make", "--dry-run", *shlex.split(arguments))


def pip_install(reader, extra):
    """tests/acceptance/test_install.py installs the package. The extra must exist."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extra is None or extra in project["optional-dependencies"]


def compose_up(reader, options):
    """CI has no Docker engine. Compose must take the file and the options, and the shared server plays the cluster."""
    compose = (program("docker-compose"), "--env-file", reader.folder / ".env")
    _succeeds(*compose, "config")
    _succeeds(*compose, "up", *options.split(), "--help")
    (reader.folder / ".env").write_text(f"KEELWATCH_API_KEY={reader.key}\n")


def helm_install(reader, release, chart, values):
    """tests/acceptance/test_helm.py installs it on an API server. The chart must take these values."""
    done = helm(reader.folder, "template", release, ROOT / chart, "--values", ROOT / values)
    assert done.returncode == 0, done.stderr


def create_secret(reader, name):
    """There is no cluster to hold it. It must be one that the chart looks for."""
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["secrets"]
    assert name in (defaults["keys"], *defaults["env"])


def benchmark(reader, name, arguments):
    """One takes minutes, on an idle machine. It must exist, and know the options."""
    source = (ROOT / "benchmarks" / f"{name}.py").read_text()
    assert [option for option in re.findall(r"--[\w-]+", arguments) if f'"{option}"' not in source] == []


def one_test(reader, path, name):
    """CI runs it anyway. It must exist."""
    assert (ROOT / path).exists() and (name is None or f"def {name}(" in (ROOT / path).read_text())


NOT_RUN = {
    r"\.venv/bin/pytest ([\w/.]+)(?:::(\w+))?.*": one_test,
    r"make (.+)": make,
    r'pip install (?:\.|"\.\[(\w+)\]")': pip_install,
    r"docker compose up(.*)": compose_up,
    r"helm upgrade --install (\S+) (\S+) --values (\S+)": helm_install,
    r"kubectl create secret generic (\S+) .*": create_secret,
    r"(?:\w+=\S+ )*\S*python -m benchmarks\.(\w+)(.*)": benchmark,
}
