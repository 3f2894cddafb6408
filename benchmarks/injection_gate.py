"""What the gate `prompt_injection` adds to a model call, a tool call and the hook, each beside the same without it.

python -m benchmarks.injection_gate
"""

import json
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import openai

from keelwatch import Monitor
from keelwatch.identity.formats import Kernel
from tests.gates.commands import kernel_file
from tests.support.mail_agent import KERNEL, SUMMARISE, ObedientModel, mail_tools
from tests.support.processes import KEELWATCH, clean_env
from tests.support.receiver import Receiver

WORDS = "the order was sent to our team on Friday and please check that every invoice has a date before you file it"
REPEATS = 30


def history(results):
    """A conversation with that many different results of 2,000 characters."""
    chance, messages = random.Random(0), [{"role": "user", "content": SUMMARISE}]
    for number in range(results):
        text = ". ".join(" ".join(chance.choices(WORDS.split(), k=12)) for _ in range(40))[:2_000]
        call = {"type": "tool_use", "id": f"c{number}", "name": "read_mail", "input": {}}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": f"The offsite. {text}"}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return messages


def timed(function, **arguments):
    start = time.thread_time()
    function(**arguments)
    return (time.thread_time() - start) * 1000


def in_an_app(folder, kernel, messages):
    """The medians of a model call and of the tool call that it asks for."""
    with (
        Receiver() as server,
        ObedientModel() as model,
        Monitor(server.url, agent_id="bot", spool_dir=folder, kernel=kernel) as monitor,
    ):
        client, tools = monitor.wrap(openai.OpenAI(base_url=model.url, api_key="unused")), mail_tools(monitor)
        create = client.chat.completions.create
        costs = [(timed(create, model="m", messages=messages), timed(tools.try_to_send)) for _ in range(REPEATS)]
    return [statistics.median(column) for column in zip(*costs, strict=True)]


def in_the_hook(folder, gates, messages):
    transcript = folder / "session.jsonl"
    transcript.write_text("".join(json.dumps({"type": each["role"], "message": each}) + "\n" for each in messages))
    call = {"tool_name": "Bash", "tool_input": {"command": "make install"}, "transcript_path": str(transcript)}
    command = [KEELWATCH, "hook", "claude-code", "--kernel", kernel_file(folder, gates)]
    env, costs = clean_env(KEELWATCH_SPOOL_DIR=str(folder / "spool")), []
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, input=json.dumps(call).encode(), env=env, check=True, capture_output=True)
        costs.append((sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000)
    return statistics.median(costs)


def main():
    print(f"{'results':>8} {'what':12} {'without, ms':>12} {'with, ms':>10} {'ratio':>7}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for results in (10, 100, 10_000):
            messages = history(results)
            costs = {"the hook": [in_the_hook(folder, gates, messages) for gates in ("[]", "[prompt_injection]")]}
            if results <= 100:
                pairs = zip(*(in_an_app(folder, k, messages) for k in (Kernel(name="none"), KERNEL)), strict=True)
                costs |= dict(zip(("model call", "tool call"), pairs, strict=True))
            for what, (without, gated) in costs.items():
                print(f"{results:8,} {what:12} {without:12.2f} {gated:10.2f} {gated / without:7.2f}")


if __name__ == "__main__":
    main()
