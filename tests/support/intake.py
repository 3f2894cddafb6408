"""Intake on its own, with no ledger behind it."""

from types import SimpleNamespace

from keelwatch.provenance.keys import Key
from keelwatch.settings import Settings
from keelwatch.stream_agents.stages.intake import Intake


def bare_intake(**settings):
    return Intake(SimpleNamespace(settings=Settings(**settings), keys=SimpleNamespace(digest=Key(b"k")), probes=None))
