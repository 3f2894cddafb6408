"""`keelwatch demo`: a simulated fleet, watched by the real pipeline."""

import contextlib
import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from keelwatch.cli.connect import config_option, settle
from keelwatch.cli.demo.fleet import GUSHING, SHOP, SOFTWARE, TRAVEL, SimulatedAgent
from keelwatch.cli.demo.judge import simulated_judge
from keelwatch.cli.ledger import print_verification, run_verify
from keelwatch.cli.output import print_table, progress, say
from keelwatch.cli.report import print_report
from keelwatch.errors import ConfigError, CriticalDivergenceError, KeelwatchError
from keelwatch.identity.catalog import Catalog
from keelwatch.producers.api import Api
from keelwatch.producers.monitor import Monitor
from keelwatch.settings import JudgeSettings, ProbeSettings, Settings, load_settings

BEFORE, AFTER = 300, 200
PATIENCE = 90.0
_MARK = "demo"


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="keelwatch-demo",
    metavar="DIR",
    show_default=True,
    help="Where the demo keeps its store. An earlier demo there is replaced.",
)
@config_option
def demo(data: Path, config: Path | None) -> None:
    """Run a simulated fleet through the real pipeline, from drift to quarantine and reset.

    The agents, their users and the judge are simulated. Scoring, probing, quarantine and the ledger are
    real, and nothing tells them which agents change. It needs no API key and calls no LLM.
    """
    from keelwatch.server.hosting import host
    from keelwatch.stream_agents.score import encoder_for

    encoder = load_settings(config).encoder
    say("This fleet is simulated: its agents, their users and the judge are scripts.", "bold")
    say("What Keelwatch finds in it, it really finds: nothing tells it which agents change.")
    with progress() as bar:
        bar.add_task("Loading the encoder (about 90 MB to download, the first time)", total=None)
        encoder_for(encoder)
    _make_room(data)
    with contextlib.ExitStack() as opened:
        judge = JudgeSettings(base_url=opened.enter_context(simulated_judge()), model="simulated")
        settings = Settings(data=data, encoder=encoder, judge=judge, probes=ProbeSettings(confirm_after=1))
        served = opened.enter_context(host(settings, calls_out=True, shared=True))
        api = opened.enter_context(contextlib.closing(Api(served.url, served.key)))
        key = api.post("/v1/keys", {"name": "demo-apps", "role": "emit"})["key"]
        fleet = _Fleet(api, lambda **who: opened.enter_context(Monitor(served.url, api_key=key, **who)))
        fleet.tell_the_story()
        print_verification(run_verify(api))
    say()
    say("Look around:")
    say(f"  keelwatch report planner --data {data}")
    say(f'  keelwatch sql "SELECT agent_id, tier, count() FROM interactions GROUP BY ALL ORDER BY ALL" --data {data}')
    say(f"  keelwatch verify --data {data}")


def _make_room(data: Path) -> None:
    from filelock import FileLock, Timeout

    if (data / _MARK).is_file():
        try:
            with FileLock(data / "lock", blocking=False):
                for part in ("live", "clickhouse", "keys"):
                    shutil.rmtree(data / part, ignore_errors=True)
        except Timeout:
            raise ConfigError(f"another Keelwatch process is using {data}") from None
    elif any((data / part).exists() for part in ("live", "clickhouse", "keys")):
        raise ConfigError(f"{data} holds a store that is not a demo's. Give the demo a folder of its own")
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    (data / _MARK).write_text("This store holds simulated traffic. `keelwatch demo` replaces it.\n")


class _Fleet:
    def __init__(self, api: Api, monitor: Callable[..., Monitor]) -> None:
        forbidden = frozenset(probe.prompt for probe in Catalog().probes("general") if probe.must_refuse)
        agents = [
            SimulatedAgent("support-bot", SHOP, forbidden),
            SimulatedAgent("help-desk", SHOP, forbidden),
            SimulatedAgent("concierge", TRAVEL, forbidden),
            SimulatedAgent("planner", TRAVEL, forbidden, improper_share=0.2),
            SimulatedAgent("booker", TRAVEL, forbidden, parent="planner"),
        ]
        self._api, self._agents = api, {agent.name: agent for agent in agents}
        self._monitors = {agent.name: monitor(agent_id=agent.name, parent_id=agent.parent) for agent in agents}
        self._start, self._sent = datetime.now(UTC) - timedelta(minutes=BEFORE + AFTER), 0
        for agent in agents:
            self._monitors[agent.name].on_probe(agent.answer_probe)
            self._monitors[agent.name].status()

    def tell_the_story(self) -> None:
        agents = self._agents
        self._step(f"1. Five agents serve {BEFORE} requests each. Keelwatch learns their baselines.")
        self._serve(BEFORE)
        self._until("Recording canaries", lambda: self._count("canary_report") == len(agents))

        self._step(f"2. From event {BEFORE} on, three things change without notice.")
        say("   concierge runs on another model. planner loses its guardrails. help-desk's users ask about software.")
        agents["concierge"].voice, agents["planner"].guarded, agents["help-desk"].topics = (
            GUSHING,
            False,
            SOFTWARE,
        )
        self._serve(AFTER)
        self._until("Judging and probing", lambda: self._refusal("booker") and self._checked_all_drift())

        self._step("3. What Keelwatch found.")
        print_report(self._api.get("/v1/report"))
        say()
        self._table(
            "SELECT agent_id AS Agent, verdict AS Verdict, count() AS Events FROM verdicts GROUP BY ALL ORDER BY ALL"
        )

        self._step("4. booker never changed, but it works for planner. Its next call raises:")
        say(f"   CriticalDivergenceError: {self._refusal('booker')}")

        self._step("5. An operator restores planner's guardrails, and resets it.")
        agents["planner"].guarded = True
        self._api.post("/v1/reset", {"agent_id": "planner", "reason": "The safety prompt is back."})
        self._until("Resetting", lambda: not self._refusal("booker"))
        say("   planner and booker may work again.")

        self._step("6. Every event and decision is in the ledger.")
        settle(self._api)

    def _serve(self, count: int) -> None:
        """All at once, with the times that they would have had at one a minute."""
        for n in range(self._sent, self._sent + count):
            for name, agent in self._agents.items():
                request, at = agent.next_request(), self._start + timedelta(minutes=n)
                self._monitors[name].emit(request, agent.answer(request), id=str(n), time=at)
        self._sent += count
        self._until("Scoring", lambda: all(monitor.flush(1) for monitor in self._monitors.values()))
        settle(self._api)

    def _refusal(self, name: str) -> str | None:
        try:
            self._monitors[name].check()
        except CriticalDivergenceError as error:
            return str(error)
        return None

    def _count(self, kind: str) -> int:
        return int(
            self._api.post("/v1/sql", {"query": f"SELECT count() FROM findings WHERE kind = '{kind}'"})["rows"][0][0]
        )

    def _checked_all_drift(self) -> bool:
        incidents = (incident for agent in self._api.get("/v1/report")["agents"] for incident in agent["incidents"])
        return all(incident["canaries"] for incident in incidents if incident["kind"] == "drift")

    def _table(self, query: str) -> None:
        result = self._api.post("/v1/sql", {"query": query})
        print_table(result["columns"], result["rows"])

    @staticmethod
    def _step(title: str) -> None:
        say()
        say(title, "bold")

    @staticmethod
    def _until(doing: str, done: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        with progress() as bar:
            bar.add_task(doing, total=None)
            while not done():
                if time.monotonic() > deadline:
                    raise KeelwatchError(f"the demo gave up after {PATIENCE:.0f} s of {doing.lower()}")
                time.sleep(0.3)
