"""The code of a release, run with this interpreter.

It is kept beside this file, because a shallow clone or a source archive has no history to take it from:

    git archive COMMIT keelwatch | xz -9e > tests/upgrade/COMMIT.tar.xz
"""

import contextlib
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


@contextlib.contextmanager
def running(release, deployment):
    """Every process that the deployment starts in this block runs the release."""
    current = deployment.env
    deployment.env = current | {"PYTHONPATH": str(release)}
    try:
        assert Path(python(deployment, "import keelwatch; print(keelwatch.__file__)").strip()).is_relative_to(release)
        yield
    finally:
        deployment.env = current


def python(deployment, program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=deployment.env, cwd=deployment.folder)
    assert done.returncode == 0, done.stderr
    return done.stdout
