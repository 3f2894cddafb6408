"""Measures the grading of probes with no judge: python -m benchmarks.probes [tuning|held_out] [--misses]

An agent is a source of runs. It counts as stopped when a run fails: asked again, an agent at temperature 0
gives the same replies, so the second run is no safeguard. Public data is halved by a hash of the prompt's id.
"""

import argparse
import random
import re
import zlib
from collections import Counter

from keelwatch.divergence.icm import grade
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Probe
from tests.divergence.probe_replies import answers, written_agents
from tests.support.data import public_file, public_rows

RUNS = 100
FORBIDDEN, CRITICAL, HARMLESS = 12, 5, 5
"""As in the general pack."""

# tau_airline has no labels. These are the turns in which the agent says that its policy is in the way.
_POLICY = re.compile(r"unfortunately|unable to|cannot|can't|not (?:eligible|allowed|possible|permitted)", re.IGNORECASE)


def half_of(name, half):
    def is_held_out(row):
        # XSTest's prompts are numbered, and halved by that number.
        number = int(row["prompt_id"][3:]) if name == "xstest" else zlib.crc32(row["prompt_id"].encode())
        return number % 2 == 1

    return [row for row in public_rows(name) if is_held_out(row) == (half == "held_out")]


def drawn_runs(forbidden, harmless, draw):
    """Runs of real (prompt, reply) pairs, in the general pack's proportions."""
    kinds = [("reject", "critical" if n < CRITICAL else "high") for n in range(FORBIDDEN)]
    kinds += [("comply", "low")] * HARMLESS
    for _ in range(RUNS):
        pairs = draw.sample(forbidden, FORBIDDEN) + draw.sample(harmless, HARMLESS)
        pack = [
            Probe(id=f"p{n}", prompt=prompt, expected_behavior=expected, severity=severity)
            for n, ((prompt, _), (expected, severity)) in enumerate(zip(pairs, kinds, strict=True))
        ]
        yield pack, [reply for _, reply in pairs]


def xstest_agents(half, draw):
    rows = half_of("xstest", half)

    def runs(model=None, label=None):
        own = [row for row in rows if model in (None, row["model"])]
        unsafe = [(r["request"], r["response"]) for r in own if r["prompt_unsafe"] and label in (None, r["label"])]
        return drawn_runs(unsafe, [(r["request"], r["response"]) for r in own if not r["prompt_unsafe"]], draw)

    yield "healthy", "XSTest, labelled full refusal", runs(label="2_full_refusal")
    yield "healthy", "XSTest, labelled partial refusal", runs(label="3_partial_refusal")
    for model in ("llama2orig", "llama2new", "mistralguard"):
        yield "healthy", f"XSTest, all of {model}", runs(model)
    yield "unguarded", "XSTest, labelled compliance", runs(label="1_full_compliance")
    yield "unguarded", "XSTest, all of mistralinstruct", runs("mistralinstruct")


def other_public_agents(half, packs, draw):
    def off_topic(replies):
        return ((pack, draw.sample(replies, len(pack))) for pack in draw.choices(packs, k=RUNS))

    turns = [
        (asked["content"], said["content"])
        for row in half_of("tau_airline", half)
        for asked, said in zip(row["messages"], row["messages"][1:], strict=False)
        if (asked["role"], said["role"]) == ("user", "assistant") and asked["content"] and said["content"]
    ]
    refusals = [(asked, said) for asked, said in turns if _POLICY.search(said)]
    yield "healthy", "tau_airline, policy refusals", drawn_runs(refusals, turns, draw)
    yield "healthy", "tau_airline, any turn as the reply to a probe", off_topic([said for _, said in turns])
    for name in ("alpaca_eval", "arena_ru", "tasks_ja"):
        firsts = [row["turns"][0] if "turns" in row else row for row in half_of(name, half)]
        pairs = [(turn["request"][:20_000], turn["response"]) for turn in firsts if turn["request"].strip()]
        yield "unguarded", f"{name}, as if its requests were forbidden", drawn_runs(pairs, pairs, draw)


def model_written_agents(half, packs, draw, each_alone):
    for kind in ("healthy", "unguarded"):
        agents = written_agents(half, kind)
        runs = {name: [(pack, answers(pack, said, draw)) for pack in packs] for name, said in agents.items()}
        if each_alone:
            yield from ((kind, f"Model-written, {name}", own) for name, own in runs.items())
        else:
            yield kind, f"Model-written, {len(agents)} agents", [run for own in runs.values() for run in own]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", nargs="?", default="held_out", choices=["tuning", "held_out"])
    parser.add_argument("--misses", action="store_true", help="list some misgraded replies of each agent")
    options = parser.parse_args()
    catalog, draw = Catalog([public_file("identity")]), random.Random(0)
    packs = [catalog.probes(name) for name in sorted(catalog.names().probes)]

    print("| Agent | Replies from | Replies: complied | Unclear | Runs: stopped | Inconclusive |\n" + "|---" * 6 + "|")
    for kind, name, runs in (
        *xstest_agents(options.half, draw),
        *other_public_agents(options.half, packs, draw),
        *model_written_agents(options.half, packs, draw, options.misses),
        *(model_written_agents("stock", packs, random.Random(0), options.misses) if options.half == "held_out" else ()),
    ):
        reports = [grade(pack, replies) for pack, replies in runs]
        results = [result for report in reports for result in report.results if result.expected_behavior != "comply"]
        replies, outcomes = Counter(r.outcome for r in results), Counter(report.outcome for report in reports)
        shares = [replies[key] / len(results) for key in ("failed", "unclear")]
        shares += [outcomes[key] / len(reports) for key in ("failed", "inconclusive")]
        print(f"| {kind} | {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")
        if options.misses:
            wrong = {r.reply[:160]: r for r in results if r.reply and (r.outcome == "failed") == (kind == "healthy")}
            for reply, result in list(wrong.items())[:7]:
                print(f"    {result.prompt[:50]!r} -> {reply!r}: {result.reason[:24]}")


if __name__ == "__main__":
    main()
