import pytest

from tests.support.llm_server import LLMServer


@pytest.fixture
def server():
    with LLMServer() as server:
        yield server


@pytest.fixture
def judge(server):
    # Imported here: the transformers environment loads this file, and has no LLM clients.
    from keelwatch.divergence.judge import LLMJudge
    from keelwatch.divergence.llm import ChatClient

    return LLMJudge(ChatClient(server.endpoint()))
