"""An agent's first call waits for its status, but not for a server that is down, and not twice."""

import asyncio
import signal
import subprocess
import sys
import threading

import anthropic
import ollama
import openai
import pytest
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.tools import tool

import keelwatch
from keelwatch import CriticalDivergenceError
from keelwatch.errors import BlockedCallError
from keelwatch.producers.sdk import gated_call, reporter, waiting
from tests.support.processes import until
from tests.support.receiver import Receiver

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
JOB = """
    from keelwatch import CriticalDivergenceError, Monitor
    try:
        Monitor(agent_id="bot").check()
        print("worked")
    except CriticalDivergenceError:
        print("stopped")
"""


class SlowReceiver(Receiver):
    def __init__(self):
        self.answering, self.delay = threading.Event(), 0.0
        self.answering.set()
        super().__init__()

    def _status(self, questions):
        self.answering.wait()
        threading.Event().wait(self.delay)
        return super()._status(questions)


@pytest.fixture
def receiver():
    waiting.wait_policy_for.cache_clear()
    with SlowReceiver() as receiver:
        yield receiver
        receiver.answering.set()


@pytest.fixture
def slept(monkeypatch):
    """Each sleep that blocked a thread of the app."""
    pauses, sleep = [], reporter.sleep
    monkeypatch.setattr(reporter, "sleep", lambda pause: (pauses.append(pause), sleep(pause)))
    return pauses


def test_the_first_model_call_of_a_quarantined_agent_is_not_made(monitor, receiver, provider):
    receiver.quarantined["bot"], receiver.delay = "Drifted.", 0.1
    client = monitor.wrap(openai.OpenAI(base_url=provider.url, api_key="unused"))
    with pytest.raises(CriticalDivergenceError):
        client.chat.completions.create(**HELLO)
    assert provider.requests == []


async def nothing() -> None:
    """Does nothing."""


def callbacks(monitor):
    return {"callbacks": [monitor.langchain()]}


ASYNC_CALLS = {
    "openai": lambda m, url: m.wrap(openai.AsyncOpenAI(base_url=url, api_key="x")).chat.completions.create(**HELLO),
    "anthropic": lambda m, url: m.wrap(anthropic.AsyncAnthropic(base_url=url, api_key="x")).messages.create(
        max_tokens=9, **HELLO
    ),
    "ollama": lambda m, url: m.wrap(ollama.AsyncClient(url)).chat(**HELLO),
    "gated tool": lambda m, _: m.tool(nothing)(),
    "langchain chat": lambda m, _: FakeListChatModel(responses=["Hi"]).ainvoke("Hi", callbacks(m)),
    "langchain llm": lambda m, _: FakeListLLM(responses=["Hi"]).ainvoke("Hi", callbacks(m)),
    "langchain tool": lambda m, _: tool(nothing).ainvoke({}, callbacks(m)),
}


@pytest.mark.parametrize("kind", ASYNC_CALLS)
def test_an_async_call_lets_the_loop_run_while_it_waits_and_is_stopped(monitor, receiver, provider, slept, kind):
    async def job():
        call = ASYNC_CALLS[kind](monitor, provider.url)
        asyncio.get_running_loop().call_later(0.1, receiver.answering.set)
        await call

    receiver.quarantined["bot"] = "Drifted."
    receiver.answering.clear()
    with pytest.raises(CriticalDivergenceError):
        asyncio.run(job())
    assert (provider.requests, slept) == ([], [])


def test_a_gated_tool_waits_for_a_server_that_hangs_once_for_all_agents(monitor, receiver, slept, monkeypatch):
    monkeypatch.setattr(gated_call, "GATES_TIMEOUT", 0.1)
    receiver.answering.clear()
    waits = []
    for name in ("first", "second"):
        with keelwatch.context(name), pytest.raises(BlockedCallError):
            monitor.tool(lambda: None, name="noop")()
        waits.append(bool(slept))
        slept.clear()
    assert waits == [True, False]


def test_a_one_call_job_is_stopped_on_a_fresh_disk_and_works_after_the_reset_on_a_kept_one(app, receiver):
    receiver.quarantined["bot"], receiver.delay = "Drifted.", 0.1
    assert app(JOB).stdout == "stopped\n"
    receiver.quarantined.clear()
    assert app(JOB).stdout == "worked\n"


def test_from_a_server_too_slow_to_wait_for_the_next_run_knows_of_the_reset(app, receiver):
    receiver.quarantined["bot"] = "Drifted."
    app(JOB)
    receiver.quarantined.clear()
    receiver.delay = 0.5
    impatient = f"\n    import keelwatch.producers.sdk.reporter as m; m.STATUS_TIMEOUT = 0.01{JOB}"
    assert [app(impatient).stdout for _ in range(2)] == ["stopped\n", "worked\n"]


def test_a_new_agent_in_an_old_process_and_the_new_child_of_a_stranger_are_stopped(monitor, receiver):
    monitor.status()
    receiver.quarantined["planner"] = "Drifted."
    with keelwatch.context("planner"), keelwatch.context("booker"), pytest.raises(CriticalDivergenceError):
        monitor.check()


@pytest.mark.parametrize("failure", ["hangs", "is gone", "fails", "refuses the key"])
@pytest.mark.slow
def test_a_failing_server_is_waited_for_once_and_again_when_it_is_back(monitor, receiver, slept, failure):
    {
        "hangs": receiver.answering.clear,
        "is gone": receiver.stop,
        "fails": lambda: setattr(receiver, "fail_with", 503),
        "refuses the key": lambda: setattr(receiver, "key", "another"),
    }[failure]()
    monitor.check()
    assert sum(slept) <= waiting.STATUS_TIMEOUT + 0.1
    slept.clear()
    for n in range(20):
        with keelwatch.context(f"task-{n}"):
            monitor.check()
    assert slept == []

    receiver.fail_with = receiver.key = None
    receiver.answering.set()
    if failure == "is gone":
        receiver.start()
    receiver.next_poll(), receiver.next_poll()
    receiver.quarantined["late"] = "Drifted."
    with keelwatch.context("late"), pytest.raises(CriticalDivergenceError):
        monitor.check()


def test_an_event_loop_is_held_up_less_and_a_monitor_for_each_task_waits_once_in_all(monitors, receiver, slept):
    async def task(name):
        monitors(agent_id=name).check()

    receiver.answering.clear()
    asyncio.run(task("first"))
    assert 0 < sum(slept) <= waiting.LOOP_TIMEOUT + 0.1
    slept.clear()
    asyncio.run(task("second"))
    assert slept == []


def test_a_worker_forked_before_the_first_answer_waits_for_its_own(app, receiver):
    receiver.quarantined["bot"], receiver.delay = "Drifted.", 0.2
    source = """
        import os, openai
        from keelwatch import CriticalDivergenceError, Monitor
        monitor = Monitor(agent_id="bot")
        monitor.wrap(openai.OpenAI(api_key="unused", base_url=os.environ["KEELWATCH_URL"]))
        if os.fork() == 0:
            try:
                monitor.check()
            except CriticalDivergenceError:
                print("stopped", flush=True)
            os._exit(0)
        os.wait()
    """
    assert app(source).stdout == "stopped\n"


def test_a_fork_waits_while_a_thread_makes_its_client(app):
    source = """
        import os, threading, time
        from keelwatch import Monitor
        from keelwatch.producers.sdk import status
        making, made, Api = threading.Event(), [], status.Api
        status.Api = lambda *args, **options: making.set() or time.sleep(0.2) or made.append(1) or Api(*args, **options)
        monitor = Monitor(agent_id="bot")
        monitor.status(0)
        making.wait()
        if os.fork() == 0:
            print(bool(made), monitor.status(30).kernel, flush=True)
            os._exit(0)
        os.wait()
    """
    assert app(source).stdout == "True general@1\n"


def test_a_process_that_was_frozen_does_not_go_by_the_status_from_before(receiver):
    source = f"""if True:
        import os, signal, time
        from keelwatch import Monitor
        from keelwatch.producers.sdk import status
        status._ASLEEP_AFTER, status.POLL = 0.2, 600
        monitor = Monitor({receiver.url!r}, agent_id="bot")
        monitor.status().asked.wait()
        time.sleep(0.1)
        print(flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        monitor.check()
    """
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        receiver.quarantined["bot"] = "Drifted."
        threading.Event().wait(0.3)
        until(lambda: job.send_signal(signal.SIGCONT) or job.poll() is not None)
        assert b"CriticalDivergenceError" in job.stderr.read()


def test_beside_kafka_the_first_call_waits_for_the_api(monitors, receiver):
    receiver.quarantined["bot"] = "Drifted."
    with pytest.raises(CriticalDivergenceError):
        monitors(f"kafka://127.0.0.1:{receiver.port}", api_url=receiver.url).check()
