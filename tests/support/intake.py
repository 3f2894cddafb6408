"""Intake on its own, with no ledger behind it."""

from keelwatch.provenance.keys import Key
from keelwatch.settings import Settings
from keelwatch.stream_agents.stages.intake import Intake


def bare_intake(**settings):
    return Intake(Settings(**settings), Key(b"k"), probes=None, history=None)
