"""Runs the TypeScript SDK's programs, which `make typescript` compiles."""

import shutil
import subprocess

from tests.support.data import ROOT
from tests.support.needs import missing
from tests.support.processes import clean_env

SDK = ROOT / "sdks/typescript"


def require_node():
    if not (shutil.which("node") and shutil.which("npm")):
        missing("The TypeScript SDK needs Node 20 or later, with npm")
    if not (SDK / "build").is_dir():
        missing("The TypeScript SDK is not built: make typescript")


def run(*command, cwd=SDK, status=0, **env):
    """A program of Node's, such as `run("node", "build/examples/wrap-openai.js")`."""
    require_node()
    done = subprocess.run(command, cwd=cwd, env=clean_env(**env), capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done.stdout + done.stderr
    return done
