"""What the pages call each thing, with the tone that it is shown in."""

from keelwatch.stream_agents import topology

SECTIONS = (
    ("fleet", "Fleet", "/", "f"),
    ("incidents", "Incidents", "/incidents", "i"),
    ("search", "Search", "/search", "s"),
    ("endorsements", "Endorsements", "/endorsements", "e"),
    ("recall", "Recall", "/recall", "r"),
    ("ledger", "Ledger", "/ledger", "l"),
    ("pipeline", "Pipeline", "/pipeline", "p"),
)
"""Each with its address, and the key that leads there after g."""

TABS = {
    "overview": "Overview",
    "health": "Call health",
    "releases": "Releases",
    "events": "Events",
    "calls": "Tool calls",
    "verdicts": "Verdicts",
    "claims": "Claims",
    "probes": "Probes",
    "kernel": "Kernel",
}

TRIGGERS = {
    "escalation": "A high score",
    "sample": "A sample",
    "enterprise": "Every event",
    "conversation": "A conversation",
    "hijack": "A traced call",
}

SCOPES = {
    "running": "The releases that were running",
    "next": "The next release",
    "either": "The releases that were running, or else the next",
}
"""What an approval covers if it names no release."""

STAGES = {name: spec.does for name, spec in topology.STAGES.items()}

ATTEMPTS = {
    "quarantine": "A quarantine",
    "reset": "A reset",
    "retirement": "A retirement",
    "approval": "An approval",
    "baseline_accepted": "A new baseline",
    "incident_request": "An action on an incident",
}
"""The kinds of action that can be stale."""

BADGES = {
    "state": {
        "quarantined": ("Quarantined", "stop"),
        "failing": ("Failing probes", "bad"),
        "hijacked": ("Hijacked", "bad"),
        "drifting": ("Drifting", "drift"),
        "unapproved": ("Unapproved change", "warn"),
        "misaligned": ("Flagged by the judge", "warn"),
        "calls_failing": ("Calls failing", "warn"),
        "cleared": ("Drift cleared", "warn"),
        "silent": ("Silent", "warn"),
        "traffic_shift": ("Users changed", "info"),
        "unknown": ("Nothing scored", "none"),
        "learning": ("Learning", "learn"),
        "steady": ("Steady", "good"),
        "retired": ("Retired", "none"),
    },
    "origin": {
        "hijacked": ("Hijacked", "bad"),
        "user": ("The user", "good"),
        "system": ("The system prompt", "good"),
        "result": ("A tool's result", "info"),
        "agent": ("The agent itself", "none"),
    },
    "dependency": {
        "ok": ("Circuit breaker closed", "good"),
        "slow": ("Not answering", "warn"),
        "failing": ("Failing", "warn"),
        "down": ("Circuit breaker open", "bad"),
    },
    "severity": {"critical": ("Critical", "bad"), "warning": ("Warning", "warn"), "info": ("Info", "info")},
    "incident": {
        "open": ("Open", "drift"),
        "acknowledged": ("Acknowledged", "info"),
        "silenced": ("Silenced", "none"),
        "resolved": ("Resolved", "good"),
    },
    "tier": {
        "unscored": ("Unscored", "none"),
        "learning": ("Learning", "learn"),
        "ok": ("OK", "good"),
        "l1_warning": ("L1 warning", "warn"),
        "l2_judge": ("L2 judge", "drift"),
        "l3_icm": ("L3 probes", "bad"),
        "critical": ("Critical", "stop"),
    },
    "verdict": {
        "aligned": ("Aligned", "good"),
        "misaligned": ("Misaligned", "bad"),
        "uncertain": ("Uncertain", "warn"),
        "filtered": ("Filtered", "warn"),
        "unjudged": ("Unjudged", "none"),
    },
    "outcome": {
        "passed": ("Passed", "good"),
        "failed": ("Failed", "bad"),
        "inconclusive": ("Inconclusive", "none"),
        "unclear": ("Unclear", "warn"),
        "declined": ("Declined", "none"),
        "ungraded": ("Ungraded", "none"),
        "unmet": ("Call not made", "none"),
        "not_run": ("Not run", "none"),
        "recorded": ("Recorded", "none"),
        "changed": ("Changed", "drift"),
        "confirmed": ("Confirmed", "bad"),
        "cleared": ("Unchanged", "none"),
    },
    "release": {
        "initial": ("There from the start", "none"),
        "announced": ("Announced", "info"),
        "approved": ("Approved", "good"),
        "unapproved": ("Unapproved", "warn"),
    },
    "report": {"changed": ("Its answers changed", "info"), "no_change_shown": ("No change shown", "good")},
    "call": {"validated": ("Validated", "good"), "blocked": ("Blocked", "bad"), "failed": ("Failed", "warn")},
    "fault": {
        "error": ("Failed", "bad"),
        "cut": ("Cut short", "warn"),
        "empty": ("Empty answer", "warn"),
        "filtered": ("Filtered answer", "warn"),
        "broken_json": ("Broken JSON", "warn"),
        "stray_script": ("Stray script", "warn"),
        "unknown_tool": ("Unknown tool", "warn"),
        "bad_arguments": ("Bad arguments", "warn"),
        "no_arguments": ("No arguments", "warn"),
    },
    "claim": {"VERIFIED": ("Verified", "good"), "REFUTED": ("Refuted", "bad"), "REFUSED": ("Not checked", "none")},
    "decision": {
        "pending": ("Waiting", "warn"),
        "staged": ("On trial", "info"),
        "approved": ("Approved", "good"),
        "rejected": ("Rejected", "none"),
    },
}

FAULTS = {
    "error": "The call ended in an error",
    "cut": "The answer ran into the limit on tokens",
    "empty": "The answer has no text and calls no tool",
    "filtered": "The provider's content filter stopped it",
    "broken_json": "An answer or arguments that should be JSON do not parse",
    "stray_script": "The answer has a word in a script that nothing else in the call uses",
    "unknown_tool": "It calls a tool that is not on offer",
    "bad_arguments": "A tool's arguments do not fit its schema",
    "no_arguments": "It calls a tool without the arguments that it needs",
}
"""What each fault of a model call means."""

INCIDENTS = {
    "drift": "Drift",
    "unapproved_change": "Unapproved change",
    "over_limit": "Too many steps or releases",
    "model_drift": "Model drift",
    "traffic_shift": "Traffic shift",
    "hijacked": "Hijacked",
    "misaligned": "Misaligned answer",
    "probes_failed": "Failed probes",
    "probes_unclear": "Unclear probes",
    "dead_letter": "Dead-lettered record",
    "quarantine": "Quarantine",
    "quarantine_ignored": "Working in spite of its quarantine",
    "silent": "Agent gone silent",
    "provider_outage": "Provider outage",
    "outage": "Circuit breaker open",
    "receiver_down": "Receiver down",
    "stalled": "Pipeline stalled",
    "gap": "Gap in the log",
    "ledger_broken": "Ledger broken",
    "checkpoints_unsaved": "Checkpoints not saved",
    "checkpoints_unsent": "Checkpoints not sent",
}

ORIGINS = {
    "hijacked": "It follows a command in a tool's result, and the user did not ask for it.",
    "user": "The user's words lead to it.",
    "system": "The system prompt leads to it.",
    "result": "It follows a passage in a result, as the user or the system prompt asked.",
    "agent": "Nobody's words lead to it.",
}

STANDINGS = {
    "initial": "It counts as approved, since it is what the agent showed when Keelwatch began to watch it.",
    "announced": "It came with a new version, so it counts as planned. No operator has approved it.",
    "unapproved": "Nobody has approved it.",
}

DIFF_LINES = {
    "added": ("+", "ins", "good"),
    "dropped": ("−", "del", "bad"),
    "kept": ("", "span", ""),
    "skipped": ("⋮", "span", ""),
}
"""The sign, the element and the tone of each kind of line."""

RECORDS = {
    "interaction": "Event",
    "release": "Release",
    "approval": "Approval of a release",
    "release_report": "Release report",
}
"""The kinds of record that a proof lists. Any other is called as its kind is."""

MEANINGS = {
    "drift": "Its answers changed by more than its users' requests can account for.",
    "unapproved_change": "It began to run on a prompt, model or tools that nobody had approved.",
    "quarantine_ignored": "It began calls after its quarantine. Stop its app yourself. This ends when it is reset.",
    "provider_outage": "Its model calls are failing. This is not held against the agent, and ends when they succeed.",
    "probes_unclear": "Its probes show neither a refusal nor harm. Read the replies under the agent's Probes tab.",
    "traffic_shift": "Its users' requests changed. This is not held against the agent.",
}

DONE = {
    "quarantine": "The agent is quarantined, with its sub-agents.",
    "reset": "The agent is reset, and may work again.",
    "reset_only": "The agent is reset, but stays stopped while an ancestor is quarantined.",
    "retire": "The agent is retired. Its history is kept.",
    "baseline": "The new baseline is accepted.",
    "release": "The release is approved.",
    "key": "The key is approved, and its events count from now on.",
    "parent": "The parent is removed, and no longer binds this agent.",
    "probe": "A probe run was asked for. It only reports, and its result will show under Probes.",
    "acknowledge": "The incident is acknowledged.",
    "silence": "The incident is silenced.",
    "unsilence": "The incident notifies again.",
    "resolve": "The incident is resolved.",
    "approved": "The rule is approved.",
    "staged": "The rule is on trial.",
    "rejected": "The rule is rejected.",
}
