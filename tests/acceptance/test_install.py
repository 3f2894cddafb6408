"""The package works away from the checkout: from a wheel, and from a git URL."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.processes import clean_env

pytestmark = pytest.mark.install

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None, status=0):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True, env=clean_env())
    assert done.returncode == status, done.stdout + done.stderr
    return done


def installed(folder, requirement):
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    run(UV, "pip", "install", "--python", folder / "venv" / "bin" / "python", requirement)
    return folder / "venv" / "bin" / "keelwatch"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the working tree would hold."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*identity, "commit", "--message", "test")):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(UV, "build", "--wheel", "--out-dir", repository / "dist", repository)
    return next((repository / "dist").glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_with_the_server_extra_it_runs_the_demo(source, repository, wheel, tmp_path):
    keelwatch = installed(
        tmp_path, f"{wheel}[server]" if source == "wheel" else f"keelwatch[server] @ git+{repository.as_uri()}"
    )
    done = run(keelwatch, "demo", "--exit", cwd=tmp_path)
    states = {line.split()[0]: line.split()[1] for line in done.stdout.splitlines() if " 500 " in line}
    assert states == {
        "booker": "quarantined",
        "planner": "quarantined",
        "concierge": "drifting",
        "help-desk": "users",
        "support-bot": "steady",
    }
    assert "This fleet is simulated" in done.stdout and "The ledger verifies" in done.stdout
    assert done.stderr == ""


def test_without_it_a_command_prints_the_install_line(wheel, tmp_path):
    keelwatch = installed(tmp_path, wheel)
    assert "replay" in run(keelwatch, "--help").stdout
    assert 'pip install ".[server]"' in run(keelwatch, "demo", cwd=tmp_path, status=2).stderr
    in_process = "import keelwatch.theseus.engine as e; e.DivergenceEngine()"
    assert (
        'pip install ".[server]"' in run(keelwatch.with_name("python"), "-c", in_process, cwd=tmp_path, status=1).stderr
    )
