"""Semantic faults in tool results, and the checks that catch them."""

from keelwatch.faults.consistency import Consistency
from keelwatch.faults.detection import Detection, Hardening
from keelwatch.faults.experiments import run_agent, run_chain
from keelwatch.faults.injection import inject
from keelwatch.faults.llm import LLMGenerator, UnusableReplyError
from keelwatch.faults.perturbation import FAULTS, NothingToPerturbError, Perturbed, perturb
from keelwatch.faults.plausibility import Plausibility
from keelwatch.faults.recordings import read_conversations
from keelwatch.faults.reports import Report
from keelwatch.faults.second_source import SecondSource
from keelwatch.faults.substitutes import catalogue_of
from keelwatch.gates.base import ToolCall

__all__ = [
    "FAULTS",
    "Consistency",
    "Detection",
    "Hardening",
    "LLMGenerator",
    "NothingToPerturbError",
    "Perturbed",
    "Plausibility",
    "Report",
    "SecondSource",
    "ToolCall",
    "UnusableReplyError",
    "catalogue_of",
    "inject",
    "perturb",
    "read_conversations",
    "run_agent",
    "run_chain",
]
