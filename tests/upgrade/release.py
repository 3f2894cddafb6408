"""The code of a release, run with this interpreter.

It is kept beside this file, because a shallow clone or a source archive has no history to take it from:

    git archive COMMIT keelwatch | xz -9e > tests/upgrade/COMMIT.tar.xz
"""

import contextlib
import os
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "6de7f06"

_HERE = Path(__file__).parent


def unpack(folder):
    with tarfile.open(_HERE / f"{COMMIT}.tar.xz") as archive:
        assert archive.pax_headers["comment"].startswith(COMMIT), "git names the commit in its archives"
        archive.extractall(folder, filter="data")
    return folder


def install(release, deployment):
    """Every process that the deployment starts from now on runs the release, or with None today's code."""
    path = release or os.environ.get("PYTHONPATH")
    deployment.env = {name: value for name, value in deployment.env.items() if name != "PYTHONPATH"}
    deployment.env |= {"PYTHONPATH": str(path)} if path else {}
    if release:
        assert Path(python(deployment, "import keelwatch; print(keelwatch.__file__)").strip()).is_relative_to(release)


@contextlib.contextmanager
def running(release, deployment):
    current = deployment.env
    try:
        install(release, deployment)
        yield
    finally:
        deployment.env = current


def python(deployment, program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=deployment.env, cwd=deployment.folder, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
