"""Measures paging and pooled evidence on fleets of simulated agents: python -m benchmarks.fleet [FIGURE...]

An agent is simulated by drawing a real model's answers with replacement.
"""

import argparse
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.detection_data import TOPICS, UPDATES, Corpus
from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.drift.direction import accounts_for, typical
from keelwatch.divergence.drift.pool import Pool, Sample
from keelwatch.divergence.features import KEY_BYTES, observe
from tests.support.data import DATA


class Fleet:
    def __init__(self, rng):
        self.rng = rng
        self.detectors = defaultdict(lambda: DriftDetector(false_alarm_every=DEFAULT_FALSE_ALARM_EVERY))
        self.pools = defaultdict(Pool)

    def draw(self, events):
        event = self.rng.choice(events)
        key = (2 * self.rng.getrandbits(8 * KEY_BYTES - 1)).to_bytes(KEY_BYTES, "little")
        return replace(event, row=key + event.row[KEY_BYTES:])

    def step(self, agent, event, models=("model",)):
        """What the event raises: "opened" or "confirmed" for the agent's drift, and "pooled"."""
        detector = self.detectors[agent]
        found = [signal.state for signal in detector.step(event).signals if signal.kind == "drift"]
        for pool in (self.pools[model] for model in models if detector.ready):
            if pool.add(Sample(str(agent), event.time, event.row, detector.baseline_stats)) and pool.test():
                found.append("pooled")
        return found

    def run(self, agents, events, rounds):
        """For each thing raised, how many events an agent had sent, on average, when it first was."""
        firsts = {}
        for n in range(rounds * agents):
            for state in self.step(self.rng.randrange(agents), self.draw(events)):
                firsts.setdefault(state, (n + 1) / agents)
            if {"pooled", "opened"} <= firsts.keys():
                break
        return firsts

    def learn(self, agents, events):
        for _, agent in itertools.product(range(240), range(agents)):
            self.step(agent, self.draw(events))
        return self


def everything(corpus, model):
    return corpus.events(model, sorted(corpus.rows[model]))


def healthy(corpus, rng, options):
    """1,000 steady agents with 1,000 events each. Each is pooled with those of its model, and with all others."""
    fleet, models, raised = Fleet(rng), corpus.models(), Counter()
    events = {model: everything(corpus, model) for model in models}
    for _, agent in itertools.product(range(1_000), range(options.agents)):
        model = models[agent % len(models)]
        raised.update(fleet.step(agent, fleet.draw(events[model]), (model, "all")))
    print(f"{raised['opened']} unconfirmed alerts; {raised['confirmed'] + raised['pooled']} pages: {dict(raised)}")


def pooled(corpus, rng, options):
    """A model is updated under all its agents at once."""
    for agents in (10, 30, 100):
        runs = [
            Fleet(rng).learn(agents, everything(corpus, old)).run(agents, everything(corpus, new), 200)
            for old, new in UPDATES
        ]
        together, alone = ([run.get(state, 200) for run in runs] for state in ("pooled", "opened"))
        sooner = sum(a < b for a, b in zip(together, alone, strict=True))
        print(
            f"{agents} agents: pooled after a median of {median(together):.1f} events an agent, the first agent "
            f"alone after {median(alone):.1f}; sooner on {sooner} of {len(runs)} updates"
        )


def confirmed(corpus, rng, options):
    """One agent's model is updated. How long after the alert does it page?"""
    waits = []
    for (old, new), _ in itertools.product(UPDATES, range(5)):
        fleet, after = Fleet(rng).learn(1, everything(corpus, old)), everything(corpus, new)
        firsts = {}
        for n in range(600):
            for state in fleet.step(0, fleet.draw(after), ()):
                firsts.setdefault(state, n)
        if "opened" in firsts:
            waits.append(firsts["confirmed"] - firsts["opened"] if "confirmed" in firsts else None)
    paged = [wait for wait in waits if wait is not None]
    print(f"{len(paged)} of {len(waits)} alerts confirmed, a median of {median(paged)} events later")


def topics(corpus, rng, options):
    """The users of 20 agents all turn to another topic, wholly or by a fifth, and the model stays."""
    raised = []
    for model, topic, share in itertools.product(corpus.models("alpaca_eval")[::2], TOPICS.values(), (1, 0.2)):
        usual, shifted = (corpus.events(model, prompts) for prompts in corpus.by_topic(model, topic, rng))
        mixed = [rng.choice(shifted if rng.random() < share else usual) for _ in range(5_000)]
        raised.append("pooled" in Fleet(rng).learn(20, usual).run(20, mixed, 100))
    print(f"{sum(raised)} of {len(raised)} blamed on the model")


def dialogues(corpus, rng, options):
    """10 steady agents, each in whole conversations with tool calls."""
    raised = []
    for _ in range(5):
        fleet, streams = Fleet(rng), [observe(corpus.conversations(rng), corpus.encoder) for _ in range(10)]
        found = (fleet.step(agent, event) for turns in zip(*streams, strict=False) for agent, event in enumerate(turns))
        raised.append(any("pooled" in states for states in found))
    print(f"{sum(raised)} of {len(raised)} blamed on the model")


def alike(corpus, rng, options):
    """Eight agents meet each update. How often does what is typical of three account for another's drift?"""

    def direction(old, new):
        fleet, after = Fleet(rng).learn(1, everything(corpus, old)), everything(corpus, new)
        signals = (signal for _ in range(300) for signal in fleet.detectors[0].step(fleet.draw(after)).signals)
        return next((signal.direction for signal in signals if signal.kind == "drift"), None)

    drifts = [[found for _ in range(8) if (found := direction(*update))] for update in UPDATES]
    grouped = defaultdict(list)
    for shared, theirs in itertools.product(drifts, repeat=2):
        grouped[shared is theirs] += [accounts_for(typical(shared[:3]), own) for own in theirs[3:]]
    for same, name in ((True, "the same update"), (False, "another update")):
        print(f"{sum(grouped[same])} of {len(grouped[same])} drifts from {name}")


FIGURES = {figure.__name__: figure for figure in (pooled, alike, confirmed, topics, dialogues, healthy)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(FIGURES))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--agents", type=int, default=1_000)
    options = parser.parse_args()
    corpus = Corpus(options.data)
    for name in options.figures or FIGURES:
        print(f"\n{name}: {FIGURES[name].__doc__}", flush=True)
        FIGURES[name](corpus, random.Random(options.seed), options)
