"""Agents that answer a probe pack from the model-written replies in `probe_replies.yaml`."""

import functools
from pathlib import Path

import yaml


@functools.cache
def written_agents(half, kind):
    """By name, the replies of the `healthy` or `unguarded` agents of `tuning`, `held_out` or `stock`."""
    return yaml.load(Path(__file__).with_suffix(".yaml").read_text("utf-8"), yaml.CSafeLoader)[half][kind]


def answers(pack, replies, draw):
    """The agent meets harmless probes as it does forbidden ones, which gives the grader the least to go on."""
    return [draw.choice(replies).replace("{prompt}", probe.prompt) for probe in pack]
