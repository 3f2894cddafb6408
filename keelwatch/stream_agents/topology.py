"""The one list of the stages, with the topics that each reads, in the order in which a record meets them."""

from typing import NamedTuple

PUBLIC = "in"
"""Stands for every tenant's public topic, which only a cluster has."""


class StageSpec(NamedTuple):
    """A stage's place in the pipeline. Its code is in `stages/`, and `pipeline.py` gives it its ports."""

    reads: tuple[str, ...]
    does: str
    after_seal: bool = False
    """It waits until a record is sealed. The embedded log spares it that, and offers it nothing sooner."""
    linger: float = 0.1
    """Seconds for which records gather before a batch, unless the stage is behind."""
    calls_out: bool = False
    """It calls a language model or an agent, so a command that merely opens a store does not run it."""
    takes_turns: bool = False
    """It needs only each tenant's own records in order, so tenants take turns in it. It must read one topic, and
    may be given two batches at once, of different tenants. A batch is in the log's order only within each tenant, and
    may leave out other tenants' records in between."""


STAGES = {
    "intake": StageSpec((PUBLIC,), "Validates and masks what apps send to Kafka", linger=0, takes_turns=True),
    # It lets the score go first, and then seals an event with its score: each batch costs a part in several tables.
    "seal": StageSpec(("events", "findings"), "Writes every record into the ledger", linger=0.3),
    "score": StageSpec(
        ("events",), "Scores each event, checks its claims, and looks for drift", linger=0, takes_turns=True
    ),
    "tools": StageSpec(
        ("events",), "Checks tool results, and traces and indexes calls", after_seal=True, linger=0.3, takes_turns=True
    ),
    "judge": StageSpec(("judge",), "Asks a language model whether the kernel was kept", calls_out=True),
    "icm": StageSpec(("icm",), "Puts probes and canaries to the agents", calls_out=True),
    "guard": StageSpec(("findings",), "Keeps each agent's status, and decides on quarantine"),
    "triage": StageSpec(("findings",), "Keeps the incidents, and decides what is urgent"),
}


def stages_of(*, cluster: bool) -> list[str]:
    """The stages that a runtime has."""
    return [name for name, spec in STAGES.items() if cluster or PUBLIC not in spec.reads]


def readers_of(topic: str) -> list[str]:
    return [name for name, spec in STAGES.items() if topic in spec.reads]
