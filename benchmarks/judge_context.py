"""What the judge's context costs in tokens, and what a cut keeps of the values that a call takes from results.

python -m benchmarks.judge_context [--every 5] [--tokenizer HuggingFaceTB/SmolLM3-3B]

No model is called: a stand-in notes what it would be sent.
"""

import argparse
import json
import re
import statistics

from tokenizers import Tokenizer

from keelwatch.divergence.judge import CONTEXT_CHARS, LLMJudge
from keelwatch.divergence.llm.answers import ChatModel
from keelwatch.divergence.llm.replies import Completion
from keelwatch.identity.catalog import Catalog
from tests.support.data import public_rows

KERNEL = Catalog().kernel("default")
CUT = re.compile(r"left out( here)?\]")


class Recorder(ChatModel):
    model = "recorder"

    def __init__(self):
        self.sent = []

    def complete(self, system, user, schema=None):
        self.sent.append(f"{system}\n{user}")
        return Completion(text=json.dumps({"code": user[-9:-1], "verdict": "aligned", "confidence": 1}))


def sent_for(messages, budget=CONTEXT_CHARS, **asked):
    LLMJudge(model := Recorder(), context_chars=budget).review(messages, KERNEL, **asked)
    return model.sent


def last_exchange(messages):
    return [next(each for each in reversed(messages) if each["role"] == "user"), messages[-1]]


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value] if isinstance(value, str) and len(value) >= 3 else []


def kept(answers, budget):
    """Shares of the calls' values from results, and of the user's messages, that are shown: cut by us, and by age."""
    values, said = [], []
    for messages in answers:
        *before, answer = messages[1:]
        everything = "\n".join(each.get("content") or "" for each in before)
        if not answer.get("tool_calls") or len(everything) <= budget:
            continue
        shown = sent_for(messages, budget)[0].partition("<response-")[0], everything[-budget:]
        results = "\n".join(each["content"] for each in before if each["role"] == "tool")
        asked = [each["content"] for each in before if each["role"] == "user"]
        taken = {leaf for call in answer["tool_calls"] for leaf in leaves(json.loads(call["function"]["arguments"]))}
        values += [[value in text for text in shown] for value in taken if value in results]
        said += [[words in text for text in shown] for words in asked]
    return [
        f"{statistics.mean(column):.1%} of {len(rows):,}"
        for rows in (values, said)
        for column in zip(*rows, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--every", type=int, default=5, help="Tokens are counted for every Nth answer.")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM3-3B")
    args = parser.parse_args()
    tokenizer, chats = (
        Tokenizer.from_pretrained(args.tokenizer),
        [row["messages"] for row in public_rows("tau_airline")],
    )
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    answers = [chat[: n + 1] for chat in chats for n, each in enumerate(chat) if each["role"] == "assistant"]
    some = answers[:: args.every]
    for name, calls in {
        "the last exchange alone": [sent_for(last_exchange(each)) for each in some],
        "with its conversation": [sent_for(each) for each in some],
        "and the approved prompt": [sent_for(each, approved_prompt=each[0]["content"]) for each in some],
        "a whole conversation": [sent_for(c, question="conversation", approved_prompt=c[0]["content"]) for c in chats],
    }.items():
        tokens = [sum(len(tokenizer.encode(text).ids) for text in texts) for texts in calls]
        mean, high = statistics.mean(tokens), statistics.quantiles(tokens, n=20)[-1]
        print(f"{name}: {len(tokens)} verdicts, mean {mean:,.0f} tokens, 95% under {high:,.0f}, most {max(tokens):,}")
    cut = sum(bool(CUT.search(sent_for(each)[0])) for each in answers)
    print(f"cut at the default budget: {cut} of {len(answers):,} answers")
    print("at 4,000 characters (values: ours, by age; user's messages: ours, by age):", kept(answers, 4000))


if __name__ == "__main__":
    main()
