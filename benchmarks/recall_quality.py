"""How well recall ranks the airline conversations' 1,164 tool calls, beside two usual methods.

python -m benchmarks.recall_quality

What is right follows from the data, but for the descriptions of tools below, which are model-labelled. Each
figure is the share of right calls among the first ten, or among as many as there are.
"""

import json
import random
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np

from keelwatch.encoders import load_encoder
from keelwatch.server.hosting import host_or_join
from keelwatch.settings import Settings
from tests.support.data import public_rows
from tests.support.tool_calls import airline_events

FIRST, EACH = 10, 100
# None shares a word with its tool's name.
IN_OTHER_WORDS = {
    "update_reservation_baggages": ["luggage", "add a suitcase", "extra bags"],
    "cancel_reservation": ["call off a booking", "terminate booking", "scrap the trip"],
    "transfer_to_human_agents": ["hand over to a person", "escalate to a representative", "people take over"],
    "calculate": ["compute a sum", "arithmetic", "evaluate a formula"],
    "get_user_details": ["customer profile", "client information", "fetch the account holder"],
    "send_certificate": ["issue a voucher", "deliver a coupon", "sending compensation"],
    "list_all_airports": ["every airfield", "catalog of terminals", "enumerate destinations"],
    "update_reservation_passengers": ["change the travellers", "modify traveler names", "edit who is on board"],
}


def tasks(calls):
    """For each kind, questions, each with the ids of the calls that answer it and of one to leave out."""
    draw, uses = random.Random(0), {call["id"]: call["tool_use"] for call in calls}
    texts = {name: json.dumps(use) for name, use in uses.items()}
    conversation = {call["id"]: call["conversation_id"] for call in calls}

    def where(test):
        return {name for name, use in uses.items() if test(use)}

    def some(test):
        return [(name, uses[name]) for name in draw.sample(sorted(where(test)), EACH)]

    for tool, queries in IN_OTHER_WORDS.items():
        for query in queries:
            yield "a tool, in other words", {"query": query}, where(lambda use, tool=tool: use["name"] == tool), None
    for _, use in some(lambda use: "reservation_id" in use["arguments"]):
        code = use["arguments"]["reservation_id"]
        words = [*use["name"].split("_"), code]
        draw.shuffle(words)
        right = {name for name in uses if uses[name]["name"] == use["name"] and code in texts[name]}
        yield "a tool and an id, shuffled", {"query": " ".join(words)}, right, None
    for name, use in some(lambda use: use["name"].startswith("search")):
        route = {key: use["arguments"][key] for key in ("origin", "destination")}
        right = where(lambda other, route=route: route.items() <= other["arguments"].items())
        yield "the same route, another day", {"similar": route | {"date": "2024-06-30"}}, right, name
    for name, use in some(lambda use: "reservation_id" in use["arguments"] and not use["name"].startswith("get")):
        right = {other for other in uses if use["arguments"]["reservation_id"] in texts[other]}
        yield (
            "context: the same reservation",
            {"context": {"tool": use["name"], "arguments": use["arguments"]}},
            right,
            name,
        )
    rows = public_rows("tau_airline")
    task = {f"c{number}": row["prompt_id"] for number, row in enumerate(rows)}
    for number in draw.sample(range(len(rows)), EACH):
        said = " ".join([message["content"] for message in rows[number]["messages"] if message["role"] == "user"][:2])
        right = {name for name in uses if task[conversation[name]] == rows[number]["prompt_id"]}
        yield "the user's opening: its task's calls", {"query": said}, right, None
    for _, use in some(lambda use: use["name"] == "get_user_details" and "email" in use["result"]):
        email = json.loads(use["result"])["email"]
        theirs = {conversation[name] for name in uses if email in texts[name]}
        right = {name for name in uses if conversation[name] in theirs and email not in texts[name]}
        direct = {name for name in uses if email in texts[name]}
        yield "an email: the user's other calls", {"query": email}, right, direct


def baselines(calls):
    ids = [call["id"] for call in calls]
    texts = [" ".join(map(str, call["tool_use"].values())).replace("_", " ") for call in calls]
    encoder = load_encoder("static")
    vectors = encoder.encode(texts)
    words = [re.findall(r"[a-z0-9]+", text.lower()) for text in texts]
    lengths = np.array([len(each) for each in words])

    def bm25(text):
        scores = np.zeros(len(ids))
        for word in set(re.findall(r"[a-z0-9]+", text.lower())):
            counts = np.array([each.count(word) for each in words])
            rarity = np.log(1 + (len(ids) + 0.5) / (np.count_nonzero(counts) + 0.5))
            scores += rarity * counts / (counts + 1.2 * (0.25 + 0.75 * lengths / lengths.mean()))
        return scores

    def ranking(score):
        def rank(question):
            scores = score(question.get("query") or json.dumps([*question.values()]))
            return [ids[n] for n in np.argsort(-scores)[:100] if scores[n] > 0]

        return rank

    return {
        "BM25": ranking(bm25),
        "mean vector": ranking(lambda text: vectors @ encoder.encode([text.replace("_", " ")])[0]),
    }


def main():
    calls = [event for event in airline_events() if "tool_use" in event]
    with (
        tempfile.TemporaryDirectory() as scratch,
        host_or_join(Settings(data=Path(scratch)), calls_out=False, shared=False) as (api, _),
    ):
        api.post("/v1/events", calls)
        while not api.post("/v1/settle")["settled"]:
            pass
        methods = baselines(calls)
        methods["recall"] = lambda asked: [
            call["id"] for call in api.post("/v1/recall", asked | {"limit": 30})["calls"]
        ]
        shares = {}
        for kind, question, right, left_out in tasks(calls):
            left_out = left_out if isinstance(left_out, set) else {left_out}
            for method, rank in methods.items() if right - left_out else ():
                first = [name for name in rank(question) if name not in left_out][: min(FIRST, len(right - left_out))]
                share = len(right.intersection(first)) / min(FIRST, len(right - left_out))
                shares.setdefault(kind, {}).setdefault(method, []).append(share)
    print(f"{'':38}{'asked':>6}", *(f"{method:>12}" for method in methods))
    for kind, by_method in shares.items():
        print(f"{kind:38}{len(by_method['recall']):6}", *(f"{statistics.mean(s):12.2f}" for s in by_method.values()))


if __name__ == "__main__":
    main()
