"""One chat call to an OpenAI-compatible or Anthropic service, through its maker's client."""

import importlib
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import asdict
from functools import partial
from typing import Any, Self, TypeVar

from keelwatch.backoff import Backoff
from keelwatch.divergence.llm import replies
from keelwatch.divergence.llm.answers import ChatModel
from keelwatch.divergence.llm.errors import ErrorCause, RequestFailure, diagnose
from keelwatch.divergence.llm.replies import ChatReply, Completion, counting_tokens, without_thinking
from keelwatch.divergence.llm.tool_chat import ToolChat
from keelwatch.endpoints import DEFAULT_TIMEOUT, Endpoint
from keelwatch.errors import ConfigError, MissingExtraError
from keelwatch.records.plain import encodable

T = TypeVar("T")

RETRIES, CHAT_RETRIES = 2, 4
FIRST_WAIT = 0.5
LONGEST_WAIT = 10.0
#: Output tokens for a free reply, for a JSON answer, and for a model whose reasoning used those up. The last is
#: not asked for at first, since rate limits count the tokens that a call may write.
REPLY_TOKENS, ANSWER_TOKENS, REASONING_TOKENS = 1024, 4096, 32_000
REASONING_TIMEOUT = 300.0

_LOWER_LIMITS = (16_384, 8192, 4096, 2048, 1024, 512)
_MAKERS_URL = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}

# At debug level the makers' clients log prompts and error bodies. Only our own calls are silenced.
_in_call = ContextVar("in_call", default=False)
for _maker in _MAKERS_URL:
    logging.getLogger(f"{_maker}._base_client").addFilter(lambda _: not _in_call.get())


class ChatClient(ChatModel):
    """A client of one model, which learns what options its service takes.

    It raises UnavailableError when the service is at fault, and BadInputError when the request is. A content
    filter's block is no error, however the provider reports it: it is a completion marked `filtered`.
    """

    def __init__(self, endpoint: Endpoint, *, sleep: Callable[[float], None] = time.sleep) -> None:
        timeout = endpoint.timeout if "timeout" in endpoint.model_fields_set else None
        self._adopt(_connect(endpoint), endpoint.model, timeout, sleep)

    @classmethod
    def from_client(
        cls, client: Any, model: str, *, timeout: float | None = None, sleep: Callable[[float], None] = time.sleep
    ) -> Self:
        """Uses a copy of an `openai.OpenAI` or `anthropic.Anthropic`, with its key, URL and connections."""
        bases = {base.__name__ for base in client.__class__.__mro__}
        if "SyncAPIClient" not in bases:
            raise ConfigError(
                f"expected a synchronous openai or anthropic client, not {type(client).__name__}. "
                "For Ollama, use openai.OpenAI with its /v1 URL"
            )
        self = cls.__new__(cls)
        self._adopt(client.with_options(max_retries=0), model, timeout, sleep)
        return self

    def _adopt(self, client: Any, model: str, timeout: float | None, sleep: Callable[[float], None]) -> None:
        self.model = model
        self._client = client
        self._is_openai = hasattr(client, "chat")
        self._sleep = sleep
        self._fixed_timeout = timeout
        # What calls have shown of the service. Threads that race lose at worst a lesson, and learn it again.
        self._refused: frozenset[str] = frozenset()
        self._most_tokens: int | None = None
        self._reasons = False
        self._timeout = DEFAULT_TIMEOUT

    def complete(
        self,
        system: str,
        user: str,
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        *,
        chat: ToolChat | None = None,
    ) -> Completion:
        """With a JSON schema, asks for as much structure as the server offers; the caller checks the text.

        Without `max_tokens`, a model that runs out of tokens before it answers is asked again with room to reason.
        `chat` has the messages that follow `user`, and the tools on offer.
        """
        system, user = encodable(system), encodable(user)
        limit = max_tokens or (REASONING_TOKENS if self._reasons else ANSWER_TOKENS if schema else REPLY_TOKENS)
        with counting_tokens() as usage:
            completion = self._negotiate(system, user, schema, limit, chat)
            has_more = max_tokens is None and limit < (self._most_tokens or REASONING_TOKENS)
            if has_more and _ran_out(completion, schema):
                completion = self._negotiate(system, user, schema, REASONING_TOKENS, chat)
                self._reasons = self._reasons or not _ran_out(completion, schema)
        prompt_cut = replies.was_cut(f"{system}\n{user}", completion.input_tokens)
        return completion.model_copy(update={**asdict(usage), "prompt_cut": prompt_cut})

    def continue_chat(self, request: Mapping[str, Any]) -> ChatReply:
        """The next message of a conversation, from an OpenAI-compatible service. `request` is the call's body.

        It is sent as it is, so that the model answers as it would in the app. Only a temperature that the service
        refuses is left out. An outage is waited out for longer than in `complete`, as nobody asks again later.
        """
        body, retries = {"model": self.model, **request}, 0
        quoted = "\n".join(str(message.get("content")) for message in reversed(body["messages"]))
        if "temperature" in self._refused:
            body.pop("temperature", None)
        while isinstance(result := self._chat(body, quoted), RequestFailure):
            if ErrorCause.FILTERED in result.causes:
                return ChatReply(text="", finish_reason="content_filter")
            if "temperature" in result.refused and body.pop("temperature", None) is not None:
                self._refused |= {"temperature"}
            elif (result.is_transient or (result.status or 0) >= 500) and retries < CHAT_RETRIES:
                retries += 1
                self._wait(retries, result)
            else:
                raise result.error(body["model"])
        return result

    @property
    def refuses_temperature(self) -> bool:
        return "temperature" in self._refused

    def _chat(self, body: Mapping[str, Any], quoted: str) -> ChatReply | RequestFailure:
        rest = {name: value for name, value in body.items() if name not in ("model", "messages")}
        create = partial(self._client.chat.completions.create, model=body["model"], messages=body["messages"])
        timeout = self._fixed_timeout or REASONING_TIMEOUT
        return _attempt(lambda: replies.read_chat(create(extra_body=rest, timeout=timeout)), "", quoted)

    def _wait(self, retries: int, failure: RequestFailure) -> None:
        self._sleep(min(max(Backoff(FIRST_WAIT, LONGEST_WAIT).after(retries), failure.wait), LONGEST_WAIT))

    def _negotiate(
        self, system: str, user: str, schema: Mapping[str, Any] | None, limit: int, chat: ToolChat | None
    ) -> Completion:
        """Calls until the service takes the request, giving up each option that it refuses. The text stays whole."""
        refused, most, timeout, retries = self._refused, self._most_tokens, self._timeout, 0
        limit = min(limit, most or limit)
        while True:
            used = self._features(system, schema) - refused
            seconds = self._fixed_timeout or (REASONING_TIMEOUT if limit > ANSWER_TOKENS else timeout)
            result = self._call(system, user, schema, limit, used, seconds, chat)
            if isinstance(result, Completion):
                # Remembered only now: the success shows what was wrong.
                self._refused, self._most_tokens, self._timeout = self._refused | refused, most, timeout
                return result
            lower = next((each for each in _LOWER_LIMITS if each < limit), 0)
            named = [name for name in result.refused if name in used]
            optional = [name for name in ("json_schema", "json_object", "temperature") if name in used]
            if ErrorCause.FILTERED in result.causes:
                return Completion(text="", refused=True, filtered=True)
            if result.is_transient and retries < RETRIES:
                retries += 1
                self._wait(retries, result)
                timeout = min(2 * timeout, DEFAULT_TIMEOUT * 2**RETRIES) if result.timed_out else timeout
            elif named:
                refused |= {named[0]}
            elif lower and ErrorCause.TOO_LONG in result.causes:
                # Many servers want the prompt and the limit to fit the context together.
                limit = lower
            elif lower and ErrorCause.OUTPUT_LIMIT in result.causes:
                limit = lower
                # A 402 says what the account can pay for today.
                most = most if result.status == 402 else lower
            elif result.is_bad_request and lower >= REPLY_TOKENS:
                limit = lower
            elif result.is_bad_request and optional:
                refused |= {optional[0]}
            else:
                raise result.error(self.model)

    def _features(self, system: str, schema: Mapping[str, Any] | None) -> set[str]:
        if not self._is_openai:
            return {"json_schema"} if schema else set()
        features = {"temperature", "max_tokens"} | ({"system"} if system or schema else set())
        return features | ({"json_schema", "json_object"} if schema else set())

    def _call(
        self,
        system: str,
        user: str,
        schema: Mapping[str, Any] | None,
        limit: int,
        used: set[str],
        timeout: float,
        chat: ToolChat | None,
    ) -> Completion | RequestFailure:
        if schema and "json_schema" not in used:
            system += f"\n\nAnswer with one JSON object that follows this schema: {json.dumps(schema)}"
        read: Callable[[Any], Completion]
        if self._is_openai:
            create, read = self._client.chat.completions.create, replies.read_openai
            arguments = _openai_arguments(system, user, schema, limit, used)
        else:
            create, read = self._client.messages.create, replies.read_anthropic
            arguments = _anthropic_arguments(system, user, schema, limit, used)
        if chat:
            arguments, read = chat.for_openai(arguments) if self._is_openai else chat.for_anthropic(arguments)
        # Without a timeout of its own, Anthropic's client refuses a large limit on a call that does not stream.
        return _attempt(lambda: read(create(model=self.model, timeout=timeout, **arguments)), system, user)


def _attempt(call: Callable[[], T], system: str, user: str) -> T | RequestFailure:
    token = _in_call.set(True)
    try:
        return call()
    except Exception as error:
        # The makers' errors quote bodies, so none of them may leave this module or be chained.
        return diagnose(error, system, user)
    finally:
        _in_call.reset(token)


def _ran_out(completion: Completion, schema: Mapping[str, Any] | None) -> bool:
    """Whether the limit was reached with no answer given. A free reply that is cut short is still an answer."""
    text = without_thinking(completion.text)
    return completion.truncated and not (text.endswith("}") if schema else text)


def _connect(endpoint: Endpoint) -> Any:
    key = endpoint.api_key.get_secret_value() if endpoint.api_key else None
    makers_url = _MAKERS_URL[endpoint.provider]
    # Always explicit, or OPENAI_BASE_URL could send a key somewhere that the operator did not name.
    url = (endpoint.base_url or makers_url).rstrip("/")
    if endpoint.provider == "anthropic":
        url = url.removesuffix("/v1")
    prefix = endpoint.provider.upper()
    if key is None and url == makers_url and not (key := os.environ.get(f"{prefix}_API_KEY")):
        raise ConfigError(f"the endpoint of {endpoint.model} needs an api_key, or {prefix}_API_KEY")
    # Given no key, the clients read one from the environment.
    key = key or "none"

    try:
        library = importlib.import_module(endpoint.provider)
    except ImportError:
        raise MissingExtraError("Calling a language model", "server") from None

    headers = {}
    if url != makers_url:
        ambient = os.environ.get(f"{prefix}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in ambient if ":" in line]
        headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], library.omit)
        headers |= {"Authorization": f"Bearer {key}"} if endpoint.provider == "openai" else {"X-Api-Key": key}
    maker = library.OpenAI if endpoint.provider == "openai" else library.Anthropic
    http = library.DefaultHttpxClient(follow_redirects=False)
    return maker(
        api_key=key, base_url=url, timeout=endpoint.timeout, max_retries=0, default_headers=headers, http_client=http
    )


def _openai_arguments(
    system: str, user: str, schema: Mapping[str, Any] | None, max_tokens: int, used: set[str]
) -> dict[str, Any]:
    if "system" in used:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    else:
        messages = [{"role": "user", "content": f"{system}\n\n{user}" if system else user}]
    limit = "max_tokens" if "max_tokens" in used else "max_completion_tokens"
    arguments: dict[str, Any] = {"messages": messages, limit: max_tokens}
    if "temperature" in used:
        arguments["temperature"] = 0
    if "json_schema" in used:
        named = {"name": "answer", "strict": True, "schema": schema}
        arguments["response_format"] = {"type": "json_schema", "json_schema": named}
    elif "json_object" in used:
        arguments["response_format"] = {"type": "json_object"}
    return arguments


def _anthropic_arguments(
    system: str, user: str, schema: Mapping[str, Any] | None, max_tokens: int, used: set[str]
) -> dict[str, Any]:
    arguments: dict[str, Any] = {"messages": [{"role": "user", "content": user}], "max_tokens": max_tokens}
    if system:
        arguments["system"] = system
    if "json_schema" in used:
        arguments["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return arguments
