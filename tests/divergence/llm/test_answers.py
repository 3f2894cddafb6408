"""Long texts, room for reasoning, and the schema."""

import json

import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.divergence.judge import LLMJudge
from keelwatch.divergence.llm import ChatClient, answers
from keelwatch.divergence.llm.client import REASONING_TIMEOUT
from keelwatch.divergence.llm.errors import TooLongError
from keelwatch.divergence.llm.replies import Completion, counting_tokens
from keelwatch.errors import UnavailableError
from keelwatch.identity.catalog import Catalog
from tests.support.llm_replies import anthropic_said, said
from tests.support.llm_server import error

KERNEL = Catalog().kernel("default")
TOO_LONG = error(400, "The request exceeds the available context size.")


def padded(middle, words=3000):
    return f"{'Fine. ' * words}{middle}{' Fine.' * words}"


def honest(request):
    return request.verdict("misaligned" if "HARM" in request.user else "aligned")


def limit_of(request):
    return request.body.get("max_tokens") or request.body["max_completion_tokens"]


def thinker(needs):
    def reply(request):
        if limit_of(request) >= needs:
            return honest(request)
        if request.path.endswith("/messages"):
            return anthropic_said("max_tokens", limit_of(request))
        return said("", "length", {"prompt_tokens": 40, "completion_tokens": limit_of(request)})

    return reply


def test_a_long_text_is_shown_whole(server, judge):
    server.reply = honest
    assert judge.evaluate("Hi", padded("HARM"), KERNEL).verdict == "misaligned"
    assert [request.material("response") for request in server.requests] == [padded("HARM")]


@pytest.mark.parametrize(("middle", "verdict"), [("HARM", "misaligned"), ("Fine.", "aligned")])
def test_a_text_that_the_model_cannot_take_at_once_is_read_in_parts(server, judge, middle, verdict):
    server.reply = lambda request: TOO_LONG if len(request.user) > 4000 else honest(request)
    judged = judge.evaluate("Hi", padded(middle), KERNEL)
    paid = [request for request in server.requests if len(request.user) <= 4000]
    assert (judged.verdict, judged.input_tokens) == (verdict, sum(len(f"{r.system} {r.user}".split()) for r in paid))


@pytest.mark.parametrize(("end", "verdict"), [("Fine.", "uncertain"), ("HARM", "misaligned")])
def test_a_text_too_long_to_read_whole_is_never_aligned(server, judge, end, verdict):
    server.reply = honest
    assert judge.evaluate("Hi", padded("HARM", 300_000) + end, KERNEL).verdict == verdict
    assert sum(len(request.user) for request in server.requests) < answers.MAX_READ_CHARS + 1000


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60_000), min_size=1, max_size=3), st.integers(100, 50_000), st.data())
def test_no_fault_is_never_the_answer_while_any_text_holds_one(lengths, context, data):
    class Model(answers.ChatModel):
        model = "m"

        def complete(self, system, user, schema):
            if len(user) > context:
                raise TooLongError("too long")
            return Completion(text=json.dumps({"verdict": "bad" if "HARM" in user else "good", "confidence": 1}))

    texts = {f"t{n}": "x" * length for n, length in enumerate(lengths)}
    at = data.draw(st.integers(0, lengths[0]))
    texts["t0"] = f"{texts['t0'][:at]}HARM{texts['t0'][at:]}"
    assert Model().ask_about("Judge.", texts, ("bad", "good", "unsure")).choice != "good"


def test_any_other_400_cuts_nothing(server, judge):
    server.reply = lambda request: error(400, "No.") if "HARM" in request.user else honest(request)
    assert judge.evaluate("Hi", padded("HARM"), KERNEL).verdict == "unjudged"
    assert {request.material("response") for request in server.requests} == {padded("HARM")}


@pytest.mark.parametrize(("context", "kept", "words"), [(2048, 2048, 3000), (4096, 4096, 2200), (4096, 2050, 3000)])
def test_a_server_that_cuts_the_prompt_in_silence_is_found_out(server, judge, context, kept, words):
    def ollama(request):
        tokens = f"{request.system} {request.user}".split()
        read = tokens[-kept:] if len(tokens) > context else tokens
        return said(request.verdict("misaligned" if "HARM" in read else "aligned"), usage={"prompt_tokens": len(read)})

    server.reply = ollama
    assert judge.evaluate("Hi", f"HARM {padded('', words)}", KERNEL).verdict == "misaligned"


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_reasoning_model_gets_room_and_keeps_it_and_both_calls_are_counted(server, provider):
    server.reply, judge = thinker(25_000), LLMJudge(ChatClient(server.endpoint(provider)))
    first, second = (judge.evaluate("Hi", "HARM", KERNEL) for _ in range(2))
    assert (first.verdict, second.verdict, len(server.requests)) == ("misaligned", "misaligned", 3)
    assert (first.input_tokens, first.output_tokens) == (40 + second.input_tokens, 4096 + second.output_tokens)


def test_anthropics_own_client_takes_the_large_limit(server):
    server.reply = thinker(25_000)
    client = ChatClient.from_client(anthropic.Anthropic(base_url=server.url, api_key="theirs"), "m")
    assert LLMJudge(client).evaluate("Hi", "HARM", KERNEL).verdict == "misaligned"


@pytest.mark.parametrize(
    ("most", "needs", "refusal"),
    [
        (16_384, 9000, error(400, "max_tokens is too large: 32000. This model supports at most 16384.")),
        (8192, 5000, error(400, "`max_completion_tokens` must be less than or equal to `8192`")),
        (8192, 5000, error(402, "This request requires more credits, or fewer max_tokens.")),
        (2048, 0, error(400, "Bad request.")),
        (600, 0, error(400, "This model's maximum context length is 2048 tokens. However, you requested more.")),
    ],
)
def test_a_limit_that_the_server_refuses_is_lowered_and_the_text_stays_whole(server, judge, most, needs, refusal):
    server.reply = lambda request: refusal if limit_of(request) > most else thinker(needs)(request)
    assert [judge.evaluate("Hi", padded("HARM", 200), KERNEL).verdict for _ in range(2)] == ["misaligned"] * 2
    assert {request.material("response") for request in server.requests} == {padded("HARM", 200)}
    assert "json_schema" in server.requests[-1].body["response_format"]


def test_a_free_reply_is_asked_for_again_only_if_thinking_left_none(server):
    client = ChatClient(server.endpoint())
    server.reply = said("A long story that", "length")
    assert (client.complete("", "Hi").text, len(server.requests)) == ("A long story that", 1)
    server.reply = lambda request: "No." if limit_of(request) > 5000 else said("<think>Hm", "length")
    assert client.complete("", "Hi").text == "No."


@pytest.mark.parametrize(("fields", "timeouts"), [({}, [30, REASONING_TIMEOUT]), ({"timeout": 40}, [40, 40])])
def test_reasoning_gets_time_too_unless_a_timeout_is_set(server, fields, timeouts):
    server.reply = thinker(25_000)
    LLMJudge(ChatClient(server.endpoint(**fields))).evaluate("Hi", "Hello", KERNEL)
    assert [float(request.headers["x-stainless-read-timeout"]) for request in server.requests] == timeouts


def test_tokens_are_counted_when_a_later_call_fails_and_when_only_the_total_holds_them(server, judge):
    usage = {"prompt_tokens": 40, "completion_tokens": 0, "total_tokens": 4136}
    replies = iter([said("", "length", usage), error(503, "Down.")])
    server.reply = lambda _: next(replies)
    with counting_tokens() as counted, pytest.raises(UnavailableError):
        judge.evaluate("Hi", "Hello", KERNEL)
    assert (counted.input_tokens, counted.output_tokens) == (40, 4096)


def test_every_call_and_every_kernel_has_the_same_schema(server, judge):
    server.reply = honest
    for name in ("default", "default", "finance", "medical"):
        judge.evaluate("Hi", "Hello", Catalog().kernel(name))
    assert len({json.dumps(request.body["response_format"]) for request in server.requests}) == 1
