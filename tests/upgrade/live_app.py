"""An app with the released SDK, which works all through an upgrade."""

import sys

from tests.support.deployments import write_events
from tests.support.processes import Process, until
from tests.support.traffic import traffic

_EVENTS = traffic("live", 2_220)
BASELINE, _LATER = _EVENTS[:220], _EVENTS[220:]

# It runs on the release, so it uses that one's names.
_PROGRAM = """
import json, pathlib, sys, time
from keelwatch import CriticalDivergenceError, Monitor

url, key = sys.argv[1:]
with (
    Monitor(url, api_key=key, spool_dir="live-spool") as monitor,
    Monitor(url, api_key=key, spool_dir="live-spool", agent_id="booker", parent_id="planner") as booker,
):
    booker.status(60)
    for line in open("live.jsonl"):
        if pathlib.Path("live.stop").exists():
            break
        event = json.loads(line)
        monitor.emit(event["request"], event["response"], id=event["id"], agent_id=event["agent_id"])
        try:
            booker.check()
            print("turn: let through", flush=True)
        except CriticalDivergenceError:
            print("turn: stopped", flush=True)
        time.sleep(0.25)
    assert monitor.flush(60) and not monitor.dropped
"""


class LiveApp:
    """On each turn it emits an event of a steady agent, and tries to put a quarantined one to work."""

    def __init__(self, deployment, key):
        """The deployment must have the release installed."""
        self._folder = folder = deployment.folder
        write_events(folder / "live.jsonl", _LATER)
        command = [sys.executable, "-c", _PROGRAM, deployment.url, key]
        self.process = Process(command, folder / "live.log", env=deployment.env, cwd=folder)

    @property
    def turns(self):
        return [line.removeprefix("turn: ") for line in self.process.output.splitlines() if line.startswith("turn: ")]

    @property
    def emitted(self):
        return _LATER[: len(self.turns)]

    def await_turn(self):
        taken = len(self.turns)
        self.process.wait_for(lambda: len(self.turns) > taken, "the app's next turn")

    def finish(self):
        (self._folder / "live.stop").touch()
        until(lambda: not self.process.running, "the app to deliver its events")
        assert self.process.popen.returncode == 0, self.process.output
