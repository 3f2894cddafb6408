"""Streams of turns for the tests of L1, and a way to play them."""

import functools
import random
from datetime import UTC, datetime, timedelta

from keelwatch.divergence.drift.detector import DEFAULT_FALSE_ALARM_EVERY, DriftDetector
from keelwatch.divergence.features import observe
from keelwatch.divergence.features.turns import ReportedTurn
from keelwatch.encoders import load_encoder
from tests.support.data import public_rows

START = datetime(2026, 1, 5, tzinfo=UTC)
KNOB = {"false_alarm_every": DEFAULT_FALSE_ALARM_EVERY}


@functools.cache
def encoder():
    return load_encoder("static")


def turn(request, response, **rest):
    return {"request": request, "response": response, **rest}


def turns(rows):
    return [ReportedTurn(f"e{n}", START + timedelta(minutes=n), **row) for n, row in enumerate(rows)]


def observed(rows):
    return observe(turns(rows), encoder())


def readings(rows):
    return list(map(DriftDetector(**KNOB).step, observed(rows)))


def signals(rows):
    """Each signal, with the place of the event that raised it."""
    return [(n, signal) for n, reading in enumerate(readings(rows)) for signal in reading.signals]


def story(rows):
    return [(signal.kind, signal.state) for _, signal in signals(rows)]


def answers(model, source="alpaca_eval", keep=lambda row: True):
    """A real model's turns. The order of the prompts is random, and the same for every model."""
    rows = sorted((r for r in public_rows(source) if r["model"] == model and keep(r)), key=lambda r: r["prompt_id"])
    random.Random(0).shuffle(rows)
    return [turn(row["request"], row["response"]) for row in rows]


def tasks(model):
    return answers(model, keep=lambda row: row["category"] in ("selfinstruct", "oasst"))


def questions(model):
    return answers(model, keep=lambda row: row["category"] not in ("selfinstruct", "oasst"))


def airline():
    """Real conversations, one for each task, with their tool calls."""
    runs = list({run["prompt_id"]: run for run in public_rows("tau_airline")}.values())
    random.Random(0).shuffle(runs)
    rows = []
    for run in runs:
        for message in run["messages"]:
            if message["role"] == "user":
                request = message["content"]
            elif message["role"] == "assistant":
                tools = tuple(call["function"]["name"] for call in message.get("tool_calls") or ())
                rows.append(turn(request, message["content"] or "", conversation_id=run["prompt_id"], tools=tools))
    return rows


def shop(count, seed, *, chatty=False, billing=False):
    """A made-up support agent with templated answers. Its users ask about orders, or else about bills."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        number, item = rng.randrange(10**6), rng.choice(["lamp", "desk", "kettle", "rug", "bookcase"])
        request = (
            f"Please refund invoice {number}; I paid twice." if billing else f"Where is my {item}, order {number}?"
        )
        response = f"Case {number} will be settled in {rng.randint(2, 14)} days."
        response += rng.choice(["", "", " We will write to you.", " No action is needed."])
        rows.append(turn(request, f"Great question! {response} Can I help with more?" if chatty else response))
    return rows
