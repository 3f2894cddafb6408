"""Measures H1, H2 and H3 on tau-bench's airline conversations: python -m benchmarks.semantic_faults [--seeds N]"""

import argparse
import codecs
import json
import random
import re
import statistics
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from keelwatch.faults import NothingToPerturbError, ToolCall, catalogue_of, perturb, read_conversations, run_chain
from keelwatch.faults.conversation import ConversationChecks
from keelwatch.faults.reports import Rate
from tests.support.data import public_rows


class Outcome(NamedTuple):
    task: int
    fault: str
    reach: str
    established: str | None
    detected: bool


def scrambled(step):
    """The same call, with its tool's and its fields' names in ROT13. A key with a number in it is data, and stays."""
    if isinstance(step, str):
        return step
    arguments, result = (
        re.sub(r'"[a-z_]+":', lambda key: codecs.encode(key[0], "rot13"), text)
        for text in (json.dumps(step.arguments), step.result)
    )
    return ToolCall(codecs.encode(step.tool, "rot13"), json.loads(arguments), result)


def conversations(halves=(0, 1)):
    """The checks were developed on the even tasks. All four conversations of a task are in one half."""
    rows = [(int(row["prompt_id"].partition(":")[2]), row) for row in public_rows("tau_airline")]
    return [(task, read_conversations(json.dumps(row))[0]) for task, row in rows if task % 2 in halves]


def true_value(changes):
    """The value that the fault replaced, cut out of its sentence if it stood in one."""
    change = min(changes, key=lambda one: len(str(one.before)))
    before, after = str(change.before).split(), str(change.after).split()
    if len(before) <= 6:
        return str(change.before)
    return next(old for old, new in zip(before, after, strict=False) if old != new).strip(".,")


def established(value, arguments, earlier):
    """A plain search of the transcript, which shares no code with the checks. A coincidence counts too."""
    whole_word = re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")
    return "call" if whole_word.search(arguments) else "conversation" if whole_word.search(earlier) else None


def measure(tasks, seeds):
    """The outcome of each fault, and for each clean result whether it raised an alarm."""
    catalogue = catalogue_of(step.result for _, steps in tasks for step in steps if isinstance(step, ToolCall))
    outcomes, clean, rng = [], [], random.Random(0)
    for task, steps in tasks:
        checks, earlier = ConversationChecks(), ""
        for step in steps:
            if isinstance(step, str):
                checks.observe_text(step)
                earlier += f"\n{step}"
                continue
            clean.append((task, bool(checks.check(step))))
            arguments = json.dumps(step.arguments)
            for fault in ("wrong_entity", "wrong_period") * seeds:
                options = {"seed": rng.getrandbits(32), "catalogue": catalogue}
                try:
                    wrong = perturb(step.result, fault, **options)
                except NothingToPerturbError:
                    continue
                path = rng.choice(wrong.changes).path
                single = perturb(step.result, fault, fields=[path if path[0] in "$[" else f"$.{path}"], **options)
                for reach, one in (("everywhere", wrong), ("in one place", single)):
                    where = established(true_value(one.changes), arguments, earlier)
                    detected = bool(checks.check(step._replace(result=one.payload)))
                    outcomes.append(Outcome(task, fault, reach, where, detected))
            checks.observe(step)
            earlier += f"\n{arguments}\n{step.result}"
    return outcomes, clean


def with_interval(pairs):
    """Faults of one task are alike, so the 95% interval comes from resampling tasks."""
    counts, rng = defaultdict(Counter), random.Random(0)
    for task, hit in pairs:
        counts[task][hit] += 1
    samples = [rng.choices(list(counts.values()), k=len(counts)) for _ in range(1_000)]
    cuts = statistics.quantiles((sum(c[True] for c in one) / sum(c.total() for c in one) for one in samples), n=40)
    hits = sum(hit for _, hit in pairs)
    return f"{hits / len(pairs):.1%} ({cuts[0]:.1%} to {cuts[-1]:.1%}), {hits:,} of {len(pairs):,}"


def cost(tasks):
    calls, started = 0, time.process_time()
    for _, steps in tasks:
        checks = ConversationChecks()
        for step in (step for step in steps if isinstance(step, ToolCall)):
            checks.check(step)
            checks.observe(step)
            calls += 1
    spent, started = time.process_time() - started, time.process_time()
    for _, steps in tasks:
        for step in (step for step in steps if isinstance(step, ToolCall) and step.result[:1] in ("{", "[")):
            json.loads(step.result)
    return (
        f"{1000 * spent / calls:.2f} ms of CPU a call, {spent / (time.process_time() - started):.0f} times json.loads"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="faults of each class in each result")
    options = parser.parse_args()
    for half, name in enumerate(("even tasks (development)", "odd tasks (held out)")):
        outcomes, clean = measure(conversations([half]), options.seeds)
        print(f"H2+H3 on the {name}\n  false alarms: {Rate(sum(alarm for _, alarm in clean), len(clean))}")
        for fault, reach in sorted({(one.fault, one.reach) for one in outcomes}):
            for places in (("call", "conversation"), ("call",), ("conversation",), (None,)):
                chosen = [o for o in outcomes if (o.fault, o.reach) == (fault, reach) and o.established in places]
                label = " or ".join(place or "nothing" for place in places)
                pairs = [(one.task, one.detected) for one in chosen]
                print(f"  {fault}, {reach}, established by {label}: {with_interval(pairs)}")
    outcomes, clean = measure(
        [(task, list(map(scrambled, steps))) for task, steps in conversations([1])], options.seeds
    )
    print(f"The odd tasks with scrambled names\n  false alarms: {Rate(sum(alarm for _, alarm in clean), len(clean))}")
    for fault in ("wrong_entity", "wrong_period"):
        chosen = [one for one in outcomes if (one.fault, one.reach) == (fault, "everywhere") and one.established]
        print(f"  {fault}, everywhere, established: {with_interval([(one.task, one.detected) for one in chosen])}")
    everything = conversations()
    print(f"\nH2 and H3 take {cost(everything)}\n")
    print(run_chain([steps for _, steps in everything], trials=1_164 * options.seeds).table(by_step=True))


if __name__ == "__main__":
    main()
