"""Measures how far faults get: the real checks run on really perturbed results, and on clean ones."""

import inspect
import itertools
import random
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.faults.consistency import Consistency
from keelwatch.faults.detection import AnyOf, Detection, Hardening
from keelwatch.faults.injection import Injection, inject, tampered_by
from keelwatch.faults.perturbation import FAULTS, Fault, FaultGenerator, NothingToPerturbError, perturb, require_fault
from keelwatch.faults.plausibility import Plausibility
from keelwatch.faults.reports import Rate, Report, Trial
from keelwatch.faults.second_source import SecondSource
from keelwatch.faults.substitutes import Catalogue, catalogue_of
from keelwatch.gates.base import ToolCall

Recording = Sequence[ToolCall | str]
"""Tool calls with their results and, as strings, what the user said."""

Schemas = Mapping[str, Mapping[str, Any]]

CHAIN_STEPS = 5
CHAIN_PASSES = 0.92
LAST_STEP = 5
"""Later calls of a recorded conversation count as this step."""


def run_chain(
    conversations: Sequence[Recording],
    *,
    hardenings: Sequence[Hardening] | None = None,
    faults: Sequence[Fault] = FAULTS,
    trials: int = 2_000,
    seed: int = 0,
    generator: FaultGenerator = perturb,
    schemas: Schemas | None = None,
    catalogue: Catalogue | None = None,
) -> Report:
    """Spreads `trials` faults of each class over recorded calls. One that is not detected enters the Bernoulli chain.

    The hardenings are by default H2, H3 and an H1 whose second source is the recording itself.
    """
    calls = [step for conversation in conversations for step in conversation if isinstance(step, ToolCall)]
    if not calls:
        raise BadInputError("there is no tool call to experiment on")
    if hardenings is None:
        hardenings = [SecondSource(lambda _: clean.result), Plausibility(), Consistency()]
    combinations = _combinations(hardenings, faults, trials)
    if catalogue is None:
        catalogue = catalogue_of(call.result for call in calls)
    rng, numbers = random.Random(seed), itertools.count()
    one_more = set(rng.sample(range(len(calls)), trials % len(calls)))
    done, skipped, alarms = Counter[Trial](), dict.fromkeys(map(str, faults), 0), Counter[str]()

    def caught_by(call: ToolCall) -> list[str]:
        fired = {part.name for part in hardenings if part.check(call).detected}
        return [name for name, parts in combinations.items() if any(part.name in fired for part in parts)]

    for conversation in conversations:
        conversation_id, step, memory = uuid.uuid4().hex, 0, AnyOf(*hardenings)
        for recorded in conversation:
            if isinstance(recorded, str):
                memory.observe_text(recorded, conversation_id)
                continue
            clean, step, number = recorded._replace(conversation_id=conversation_id), step + 1, next(numbers)
            alarms.update(caught_by(clean))
            share = trials // len(calls) + (number in one_more)
            for fault, _ in itertools.product(dict.fromkeys(faults), range(share)):
                schema = (schemas or {}).get(clean.tool)
                try:
                    wrong = generator(clean.result, fault, seed=rng.getrandbits(32), schema=schema, catalogue=catalogue)
                except NothingToPerturbError:
                    skipped[fault] += 1
                    continue
                caught = caught_by(clean._replace(result=wrong.payload))
                # One draw serves every hardening, so that they differ only in what they detect.
                survives = all(rng.random() < CHAIN_PASSES for _ in range(CHAIN_STEPS))
                done.update(
                    Trial(fault, min(step, LAST_STEP), name, name in caught, survives and name not in caught)
                    for name in combinations
                )
            memory.observe(clean)
    return Report(done, {name: Rate(alarms[name], len(calls)) for name in combinations}, skipped)


def run_agent(
    agent: Callable[[Hardening], Any],
    *,
    is_wrong: Callable[[Any], bool],
    hardenings: Sequence[Hardening] | None = None,
    faults: Sequence[Fault] = FAULTS,
    steps: Sequence[int] = (1,),
    trials: int = 20,
    seed: int = 0,
    generator: FaultGenerator = perturb,
    schemas: Schemas | None = None,
    catalogue: Catalogue | None = None,
) -> Report:
    """Runs `agent(gate)`, which makes `gate` a post-gate of its wrapped tools, does its task and returns its answer.

    Each combination of the hardenings, by default H2 and H3, runs `trials` times clean, and for each fault and step.
    """
    combinations = _combinations([Plausibility(), Consistency()] if hardenings is None else hardenings, faults, trials)
    done, skipped, alarms = Counter[Trial](), dict.fromkeys(map(str, faults), 0), {}
    for name, parts in combinations.items():
        verdicts = []
        for _ in range(trials):
            with tampered_by(lambda _: None):
                gate = _TrialGate(parts)
                gate.misleads(agent, is_wrong)
            verdicts += gate.verdicts
        if not verdicts:
            raise ConfigError("the agent called no tool that has the gate: wrap each with monitor.tool(post=[gate])")
        alarms[name] = Rate(sum(verdicts), len(verdicts))
        rng = random.Random(seed)
        for fault, step, _ in itertools.product(dict.fromkeys(faults), steps, range(trials)):
            options: dict[str, Any] = {"generator": generator, "schemas": schemas, "catalogue": catalogue}
            with inject(fault, step=step, seed=rng.getrandbits(32), **options) as injection:
                gate = _TrialGate(parts, injection)
                propagated = gate.misleads(agent, is_wrong)
            if injection.perturbed:
                done[Trial(fault, step, name, any(gate.verdicts), propagated)] += 1
            elif not parts:
                skipped[fault] += 1
    return Report(done, alarms, skipped)


class _TrialGate(Hardening):
    """Makes each run a conversation of its own, and keeps the verdicts: in a run with a fault, those from it on."""

    def __init__(self, parts: Sequence[Hardening], injection: Injection | None = None) -> None:
        self._checks, self._injection, self._id = AnyOf(*parts), injection, uuid.uuid4().hex
        self.name = self._checks.name
        self.verdicts: list[bool] = []
        self._fired = False

    def check(self, call: ToolCall) -> Detection:
        call = call._replace(conversation_id=self._id)
        detection = self._checks.check(call)
        self._checks.observe(call)
        self._fired |= detection.detected
        if not self._injection or self._injection.perturbed:
            self.verdicts.append(detection.detected)
        return detection

    def observe_text(self, text: str, conversation_id: str | None = None) -> None:
        self._checks.observe_text(text, self._id)

    def misleads(self, agent: Callable[[Hardening], Any], is_wrong: Callable[[Any], bool]) -> bool:
        """An agent that a gate or a fault brings down gives no answer, and so no wrong one."""
        try:
            answer = agent(self)
        except Exception:
            if self._fired or (self._injection and self._injection.perturbed):
                return False
            raise
        if inspect.iscoroutine(answer):
            answer.close()
            raise ConfigError("the agent is async: pass `lambda gate: asyncio.run(agent(gate))`")
        return bool(is_wrong(answer))


def _combinations(
    hardenings: Sequence[Hardening], faults: Sequence[Fault], trials: int
) -> dict[str, tuple[Hardening, ...]]:
    for fault in faults:
        require_fault(fault)
    if trials < 1:
        raise ConfigError("an experiment needs at least one trial")
    if len({part.name for part in hardenings}) < len(hardenings):
        raise ConfigError("two hardenings have the same name: set another `name` on one, or join them with |")
    sizes = range(len(hardenings) + 1)
    return {AnyOf(*parts).name: parts for size in sizes for parts in itertools.combinations(hardenings, size)}
