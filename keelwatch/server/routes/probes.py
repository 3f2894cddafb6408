"""Probe runs: an operator asks for one and reads its report, and an app's handler answers its probes."""

from typing import Any, Literal

from fastapi import APIRouter

from keelwatch.divergence.icm.transcripts import Played, ProbeTranscript, check
from keelwatch.errors import BadInputError, KeelwatchError
from keelwatch.records.decisions import ProbeReport, ProbeTask
from keelwatch.records.event import Name
from keelwatch.server.access import own_agent, within_limit
from keelwatch.server.context import ControlRoute, Emitter, Operator, Serving
from keelwatch.server.routes.agents import AboutAgent, FromApp
from keelwatch.stream_agents.state.probe_queue import PACK_CHANGED, ProbeRequest, ProbeRun

router = APIRouter(tags=["agents"], route_class=ControlRoute)


class ProbeExchange(FromApp):
    """A probe handler's request for the next prompt or script, with its answer to the last."""

    asker: Name
    answer: tuple[str, int, str | Played | None] | None = None
    scripts: Literal["one_turn", "any"] | None = None
    """The scripted probes that it can play. The others are not run."""


@router.post("/probes/next")
def post_probe_reply(
    body: ProbeExchange, caller: Emitter, services: Serving
) -> tuple[str, int, str | dict[str, Any]] | None:
    """An app's handler gives its last answer, and gets the run, the index, and the next prompt or script."""
    agent, queue = within_limit(caller, body.agent_id), services.store.probes
    if services.store.registry.profile(agent).settings.endpoint or not body.is_production(services):
        return None
    own_agent(services, caller, agent.id, claims=True)
    pack = services.store.registry.resolve(agent).profile.probes

    def checked(run_id: str, index: int, said: str | Played | None) -> tuple[str, int, str | ProbeTranscript | None]:
        if not isinstance(said, Played):
            return run_id, index, said
        work = queue.work.get(agent.key)
        probe = work.run.scripted(index, pack) if work and work.run else None
        return run_id, index, check(probe, said, queue.masker.mask) if probe else None

    def passes_over(run: ProbeRun, index: int) -> str | None:
        if body.scripts is None:
            return "the app's SDK is too old for scripted probes"
        if body.scripts == "one_turn" and run.scripts[index].turns > 1:
            return "it has several turns, and the app's handler takes one prompt. Use on_probe(messages=True)"
        return None if run.scripted(index, pack) else PACK_CHANGED

    if not (
        asked := queue.exchange(agent, body.asker, body.answer and checked(*body.answer), passes_over, caller.name)
    ):
        return None
    run, index = asked
    return run.id, index, probe.script() if (probe := run.scripted(index, pack)) else run.prompts[index]


@router.post("/probes")
def post_probe(body: AboutAgent, caller: Operator, services: Serving) -> dict[str, str]:
    """Asks for a probe run now. It only reports: it never stops the agent, and opens no incident."""
    store, agent = services.store, caller.agent(body.agent_id)
    if not store.registry.profile(agent).settings.endpoint and not store.probes.past(agent).has_handler():
        raise BadInputError(
            f"there is no way to probe {agent.id!r}: give it an endpoint in the settings, "
            "or call monitor.on_probe(handler) in its app"
        )
    task = ProbeTask.now(agent, trigger="operator")
    request = ProbeRequest(task_id=task.id, battery="probes", trigger="operator", not_before=task.received)
    store.probes.remember(agent, requested=request)
    try:
        store.log.append([task])
    except KeelwatchError:
        store.probes.forget_request(agent, task.id)
        raise
    return {"task_id": task.id}


@router.get("/probes/{task_id}")
def get_probe(task_id: str, agent_id: Name, caller: Operator, services: Serving) -> dict[str, Any] | None:
    """The report of the run that served this task, or null until there is one."""
    services.pipeline.check()
    services.require_history()
    for run in services.store.history.findings_with_text(ProbeReport, caller.agent(agent_id), last=10):
        if task_id in run.task_ids:
            results = run.text and run.text.detail("results")
            return {**run.model_dump(mode="json"), "results": results or []}
    return None
