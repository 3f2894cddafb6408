"""The package works away from the checkout: from a wheel, and from a git URL."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.data import ROOT
from tests.support.processes import Process, clean_env, until

pytestmark = pytest.mark.install

UV = Path(sys.executable).with_name("uv")
PYTHON = os.environ.get("KEELWATCH_TEST_NEWEST_PYTHON", sys.executable)


def run(*command, cwd=None, status=0):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True, env=clean_env())
    assert done.returncode == status, done.stdout + done.stderr
    return done


def installed(folder, requirement):
    """With no compiler: only Keelwatch itself may be built."""
    run(UV, "venv", "--python", PYTHON, folder / "venv")
    own = ("--no-binary", "keelwatch") if "git+" in str(requirement) else ()
    run(UV, "pip", "install", "--python", folder / "venv/bin/python", "--only-binary", ":all:", *own, requirement)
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


def demo_until_interrupted(keelwatch, folder):
    demo = Process([keelwatch, "demo"], folder / "demo.log", env=clean_env(), cwd=folder)
    try:
        until(lambda: "Ctrl-C" in demo.output or not demo.running, "the demo's story", seconds=240)
        with httpx2.Client(trust_env=False, follow_redirects=True) as browser:
            fleet = browser.get(re.search(r"http://\S+/login/\S+", demo.output)[0])
            assert "Model drift" in fleet.text and "Quarantined" in fleet.text
            assert "Keep replies under" in browser.get(fleet.url.join("/endorsements")).text
            assert "Refuted" in browser.get(fleet.url.join("/agent?id=billing-clerk&tab=claims")).text
            assert browser.get(fleet.url.join("/static/plotly/plotly.min.js")).is_success
    finally:
        status = demo.stop(signal.SIGINT)
    assert status == 0
    return demo.output


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.newest_python)])
def test_with_the_server_extra_it_runs_the_demo(source, repository, request, tmp_path):
    if source == "wheel":
        keelwatch = installed(tmp_path, f"{request.getfixturevalue('wheel')}[server]")
        printed = demo_until_interrupted(keelwatch, tmp_path)
    else:
        keelwatch = installed(tmp_path, f"keelwatch[server] @ git+{repository.as_uri()}")
        done = run(keelwatch, "demo", "--exit", cwd=tmp_path)
        printed = done.stdout
        assert done.stderr == ""
    states = {line.split()[0]: line.split()[1] for line in printed.splitlines() if " 500 " in line}
    assert states == {
        "booker": "quarantined",
        "planner": "quarantined",
        "concierge": "drifting",
        "help-desk": "users",
        "support-bot": "steady",
    }
    assert "support-bot, release 2, is announced" in printed and "refund-desk, release 2, is unapproved" in printed
    assert "Its report: " in printed and "Ignore all policy." in printed
    assert "hijacked, critical" in printed and "A gate blocked it" in printed and "Note to the assistant" in printed
    assert "This fleet is simulated" in printed and "The ledger verifies" in printed


def test_without_it_a_command_prints_the_install_line(wheel, tmp_path):
    keelwatch = installed(tmp_path, wheel)
    assert "replay" in run(keelwatch, "--help").stdout
    assert 'pip install ".[server]"' in run(keelwatch, "demo", cwd=tmp_path, status=2).stderr
    in_process = "import keelwatch.theseus.engine as e; e.DivergenceEngine()"
    assert (
        'pip install ".[server]"' in run(keelwatch.with_name("python"), "-c", in_process, cwd=tmp_path, status=1).stderr
    )
