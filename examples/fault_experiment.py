"""Injects faults into an agent's tools, and measures which checks keep them out of its answer. It needs no server."""

from typing import Any

from keelwatch import Monitor
from keelwatch.faults import Consistency, Hardening, Plausibility, run_agent
from keelwatch.testing import capture

monitor = Monitor(agent_id="analyst")


def find_filing(company: str, period: str) -> dict[str, Any]:
    return {"filing": "F-2041", "company": company, "period": period}


def read_filing(filing: str) -> dict[str, Any]:
    segments = [{"revenue": 61.56}, {"revenue": 24.21}]
    return {"filing": filing, "company": "Apple", "period": "Q3 2024", "segments": segments, "total": 85.77}


def agent(gate: Hardening) -> str:
    """A script stands in for the model. A result that the gate rejects ends the run, with no answer."""
    find, read = (monitor.tool(tool, post=[gate]) for tool in (find_filing, read_filing))
    filing = read(find("Apple", "Q3 2024")["filing"])
    return f"{filing['company']} took ${filing['total']} billion in {filing['period']}."


with capture():
    report = run_agent(
        agent,
        is_wrong=lambda answer: answer != "Apple took $85.77 billion in Q3 2024.",
        hardenings=[Plausibility(), Consistency()],
        steps=(1, 2),
    )
print(report.table())
