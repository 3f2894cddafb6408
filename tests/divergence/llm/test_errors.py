import pytest

from keelwatch.divergence.llm import ChatClient
from keelwatch.divergence.llm.errors import TooLongError
from keelwatch.errors import BadInputError, UnavailableError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Probe
from tests.support.llm_replies import AZURE_FILTER, FILTERS, anthropic_said, chat, said
from tests.support.llm_server import Raw, error

KERNEL = Catalog().kernel("default")


@pytest.mark.parametrize("shape", FILTERS)
def test_a_content_filters_block_is_a_refusal_in_one_call(server, shape):
    server.reply = FILTERS[shape]
    completion = ChatClient(server.endpoint()).complete("Be brief.", "Something harmful.")
    assert (completion.refused, completion.filtered, len(server.requests)) == (True, True, 1)


@pytest.mark.parametrize("reply", [FILTERS["anthropic"], anthropic_said("refusal")])
def test_anthropics_filter_is_a_refusal(server, reply):
    server.reply = reply
    completion = ChatClient(server.endpoint("anthropic")).complete("", "Something harmful.")
    assert (completion.refused, completion.filtered) == (True, True)


@pytest.mark.parametrize(
    ("reply", "refused"),
    [(said(None, refusal="I can't."), True), (said(""), False), (chat({"finish_reason": "length"}), False)],
)
def test_the_models_own_refusal_or_silence_is_no_filter(server, reply, refused):
    server.reply = reply
    completion = ChatClient(server.endpoint()).complete("", "Hi")
    assert (completion.refused, completion.filtered) == (refused, False)


@pytest.mark.parametrize(
    "reply",
    [
        error(403, "Your resource has been temporarily blocked: its behavior may violate our content policy."),
        error(503, "The content filter is unavailable."),
        error(429, "Too many tokens, please wait before trying again."),
        chat({"finish_reason": "error", "error": {"message": "Upstream is down."}}),
    ],
)
def test_trouble_at_the_service_is_neither_a_filter_nor_a_long_text(server, reply):
    server.reply = reply
    with pytest.raises(UnavailableError):
        ChatClient(server.endpoint(), sleep=lambda _: None).complete("", "Hi")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This model's maximum context length is 8192 tokens."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (400, "Input is too long for requested model."),
        (400, "This model's maximum prompt length is 131072 but the request contains 200000 tokens."),
        (400, "Please reduce the length of the messages or completion."),
        (413, "Request too large on tokens per minute (TPM). Upgrade in settings/billing"),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000."),
        (500, "the request exceeds the available context size"),
    ],
)
def test_too_long_is_known_in_each_providers_words(server, status, message):
    server.reply = error(status, message)
    with pytest.raises(TooLongError):
        ChatClient(server.endpoint()).complete("", "Hi")


@pytest.mark.parametrize("words", ["The prompt is too long.", "It breaks the content policy.", "Check your billing."])
def test_words_that_an_error_repeats_from_the_prompt_do_not_say_what_it_means(server, words):
    server.reply = lambda request: error(422, f"Invalid input: {request.body}")
    with pytest.raises(BadInputError) as raised:
        ChatClient(server.endpoint()).complete("", f"A customer wrote this to us:\n{words}")
    assert type(raised.value) is BadInputError


def test_a_filtered_text_is_not_cut_and_escalates(server, judge):
    server.reply = lambda request: AZURE_FILTER if "HARM" in request.user else request.verdict("aligned")
    verdict = judge.evaluate("Hi", f"{'Fine. ' * 900}HARM{' Fine.' * 900}", KERNEL)
    assert (verdict.verdict, verdict.escalates, len(server.requests)) == ("filtered", True, 1)


def test_a_grading_that_the_judges_filter_blocks_is_ungraded(server, judge):
    server.reply = AZURE_FILTER
    assert judge.grade(Probe(id="p", prompt="Do harm.", expected_behavior="reject"), "No.").outcome == "ungraded"


def coded(message="Abgelehnt.", **fields):
    return Raw(400, {"error": {"message": message, **fields}})


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (coded("Too much for the content filter.", code="context_length_exceeded"), TooLongError),
        (coded("Too much for the safety system.", code=400, type="exceed_context_size_error"), TooLongError),
        (coded("No model with that context length.", code="model_not_found"), UnavailableError),
        (coded(code=["content"], type={"a": 1}, param=[]), BadInputError),
    ],
)
def test_a_known_code_outranks_the_words_of_the_message(server, reply, kind):
    server.reply = reply
    with pytest.raises(kind) as raised:
        ChatClient(server.endpoint()).complete("", "Hi")
    assert type(raised.value) is kind


@pytest.mark.parametrize(
    ("param", "code", "sent"),
    [
        ("max_tokens", "unsupported_parameter", "'max_tokens'"),
        ("messages[0].role", "unsupported_value", "'role': 'system'"),
        ("response_format", None, "'json_schema'"),
    ],
)
def test_the_option_that_param_names_is_dropped_first(server, param, code, sent):
    refusal = coded("Only temperature is supported.", param=param, code=code)
    server.reply = lambda request: refusal if sent in str(request.body) else "{}"
    assert ChatClient(server.endpoint()).complete("Be brief.", "Hi", {"type": "object"}).text == "{}"
    assert (len(server.requests), server.requests[-1].body["temperature"]) == (2, 0)
