"""Puts itself in front of the Agents SDK's runner, so that every run is watched, nested ones too."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from agents import Agent, RunHooks
from agents.lifecycle import RunHooksBase
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from keelwatch.producers.integrations.known_parents import KnownParents
from keelwatch.producers.integrations.openai_agents import models, tools
from keelwatch.producers.integrations.openai_agents.run import AgentsWatch, WatchedRun
from keelwatch.producers.sdk.active_gates import ActiveGates
from keelwatch.producers.sdk.reporter import Reporter
from keelwatch.scope import at_work


class WatchingRunner(AgentRunner):
    """Passes each run on to the runner that was there before, with Keelwatch's hooks beside the app's."""

    def __init__(self, inner: AgentRunner, watch: AgentsWatch) -> None:
        self.inner = inner
        self.watch: AgentsWatch | None = watch

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:  # noqa: A002
        with self._watching(starting_agent, input, options):
            return await self.inner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:  # noqa: A002
        with self._watching(starting_agent, input, options):
            return self.inner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:  # noqa: A002
        with self._watching(starting_agent, input, options):
            return self.inner.run_streamed(starting_agent, input, **options)

    def remove(self) -> None:
        """If another runner stands in front of it by now, it stays and does nothing."""
        self.watch = None
        if get_default_agent_runner() is self:
            set_default_agent_runner(self.inner)

    def _watching(self, agent: Agent[Any], given: object, options: dict[str, Any]) -> AbstractContextManager[None]:
        own = options.get("hooks") or RunHooks()
        # The SDK has its own words for what is wrong with an agent or with hooks.
        is_sound = isinstance(own, RunHooksBase) and isinstance(agent, Agent)
        if self.watch is None or not is_sound or isinstance(own, _Hooks):
            return nullcontext()
        run = WatchedRun(self.watch, agent, given, options)
        options["hooks"] = _Hooks(run, own)
        return run.begun()


class _Hooks(RunHooksBase[Any, Agent[Any]]):
    """Follows a run from agent to agent, and calls the app's own hooks."""

    def __init__(self, run: WatchedRun, own: RunHooksBase[Any, Any]) -> None:
        self._run, self._own = run, own
        for name in vars(RunHooksBase).keys() - vars(_Hooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(own, name))

    async def on_llm_start(self, context: Any, agent: Agent[Any], *args: Any, **kwargs: Any) -> None:
        # The run has its model by now, whose class may only just have been imported.
        models.hook_all()
        with at_work(self._run.turn_to(agent)):
            await self._run.reporter.check_async()
            await self._own.on_llm_start(context, agent, *args, **kwargs)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        with at_work(self._run.turn_to(from_agent)):
            await self._run.reporter.check_async()
            await self._own.on_handoff(context, from_agent, to_agent)
        self._run.hand_to(to_agent)


def install(reporter: Reporter, gates: ActiveGates) -> WatchingRunner:
    """In the place of an earlier Monitor's."""
    tools.hook_all()
    models.hook_all()
    if isinstance(earlier := get_default_agent_runner(), WatchingRunner):
        earlier.remove()
    reporter.expect_tools()
    watch = AgentsWatch(reporter, gates, KnownParents(reporter.agent_id))
    set_default_agent_runner(runner := WatchingRunner(get_default_agent_runner(), watch))
    return runner
