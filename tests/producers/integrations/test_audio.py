"""A spoken reply has its transcript as the response. LiteLLM's part is in test_litellm."""

import json

import openai
import pytest
from langchain_openai import ChatOpenAI

from keelwatch import Monitor
from keelwatch.producers.integrations import gemini, providers
from keelwatch.records import marks
from keelwatch.testing import capture
from tests.support.gemini import chunk
from tests.support.spoken import ALOUD, SAID, TRANSCRIPT, SpokenModel

ASKED = [{"role": "user", "content": "Book a table."}]


@pytest.fixture(scope="module")
def model():
    with SpokenModel() as model:
        yield model


@pytest.fixture
def captured(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    with capture() as captured:
        yield captured


@pytest.fixture
def monitor(model, captured):
    return Monitor(model.url, agent_id="bot")


def chat(model, monitor, **options):
    known = {"base_url": model.url, "api_key": "unused", "model_kwargs": ALOUD}
    return ChatOpenAI(model="m", callbacks=[monitor.langchain()], **known, **options)


@pytest.mark.parametrize("stream", [False, True])
def test_through_a_wrapped_client(model, monitor, captured, stream):
    client = monitor.wrap(openai.OpenAI(base_url=model.url, api_key="unused"))
    list(client.chat.completions.create(model="m", messages=ASKED, stream=stream, **ALOUD))
    (event,) = captured.events
    assert (event.response, event.metadata["finish_reason"]) == (TRANSCRIPT, "stop")
    assert "incomplete" not in event.metadata


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_through_the_callback_and_in_the_next_calls_history(model, monitor, captured, version):
    speaker = chat(model, monitor, output_version=version)
    speaker.invoke([*ASKED, speaker.invoke(ASKED), ("user", "Thanks.")])
    assert [event.response for event in captured.events] == [TRANSCRIPT] * 2
    assert TRANSCRIPT in json.dumps(captured.events[1].messages)


def test_langchain_drops_a_streams_transcript_unless_its_client_is_wrapped(model, monitor, captured):
    speaker = chat(model, monitor)
    list(speaker.stream(ASKED))
    monitor.wrap(speaker.root_client)
    list(speaker.stream(ASKED))
    assert [event.response for event in captured.events] == [marks.media("audio"), TRANSCRIPT]


SOUND = {"inlineData": {"mimeType": "audio/pcm", "data": "UklGRg=="}}


@pytest.mark.parametrize(
    ("dialect", "parts", "response"),
    [
        (providers.responses, [{"type": "response.audio.transcript.delta", "delta": w} for w in SAID], TRANSCRIPT),
        (gemini.generate_content, [chunk(SOUND, {"audioTranscription": {"text": w}}) for w in SAID], TRANSCRIPT),
        (gemini.generate_content, [chunk(SOUND)], marks.media("audio")),
    ],
)
def test_in_other_apis(dialect, parts, response):
    body = "\n".join(map(json.dumps, parts)).encode()
    assert providers.read_call(dialect, b"{}", body, streamed=True)["response"] == response
