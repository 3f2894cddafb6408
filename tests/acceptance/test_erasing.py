"""Erasing from a running Keelwatch, while it takes traffic and verifies itself."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.processes import until
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic

SAID = ["Hello", "Hi!", "I keep llamas.", "Tell the warden.", "And alpacas.", "Fine.", "Thanks", "Bye"]
HOLDERS = "SELECT count() FROM texts WHERE concat(request, details) LIKE '%llamas%'"


def turn(n):
    messages = [{"role": ("user", "assistant")[at % 2], "content": said} for at, said in enumerate(SAID[: 2 * n])]
    return {"id": f"t{n}", "agent_id": "chat", "conversation_id": "c", "messages": messages}


def test_an_erased_message_goes_from_later_events_and_verify_passes_all_the_while(deployment):
    events = [turn(1), turn(2) | {"user_id": "u1"}, turn(3), turn(1) | {"id": "t2", "agent_id": "other"}]
    deployment.start().send(events)
    refusal = deployment.run("erase", "--event", "t2", status=2).stderr
    assert "'chat'" in refusal and "'other'" in refusal and "--agent" in refusal
    done = threading.Event()

    def keep_sending():
        for n, event in enumerate(traffic("busy", 30)):
            call = tool_call(f"call{n}", "read", {"path": f"{n}.py"}, agent="busy", user_id=f"u{1 + n % 2}")
            deployment.api.post("/v1/events", [event, call, event])
            if done.wait(0.5):
                return

    def keep_verifying():
        problems = []
        while not done.wait(1):
            problems += deployment.problems()
        return problems

    with ThreadPoolExecutor(2) as threads:
        sending, verifying = threads.submit(keep_sending), threads.submit(keep_verifying)
        try:
            deployment.run("erase", "--user", "u1")
            assert deployment.value(HOLDERS) == 0
        finally:
            done.set()
    sending.result()
    deployment.send([turn(4)])
    until(lambda: deployment.value(HOLDERS) == 0, "the late event's redaction")
    assert verifying.result() == deployment.problems() == []
    assert deployment.value("SELECT count(request) FROM interactions WHERE agent_id IN ('chat', 'other')") == 4
    deployment.run("audit", "c", "--out", "audit.jsonl")
    report = deployment.run("verify", "audit.jsonl", "--key", deployment.api.get("/v1/public-key")["key"]).stdout
    assert "request: And alpacas." in report and "erased from it: messages.2, messages.3" in report
    assert "llamas" not in (deployment.folder / "audit.jsonl").read_text()
