"""One chat call to an OpenAI-compatible or Anthropic service, through its maker's client."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from keelwatch.endpoints import Endpoint
from keelwatch.errors import BadInputError, ConfigError, MissingExtraError, UnavailableError

RETRIES = 2
FIRST_WAIT = 0.5
LONGEST_WAIT = 10.0

_MAKERS_URL = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_RETRIED = {408, 429, 529}
_REQUEST_AT_FAULT = {400, 413, 422}
# Some services answer 400 to a bad key, an unknown model or an empty account. Every request would
# get the same answer, so setting them aside one by one would lose them all.
_SERVICE_AT_FAULT = re.compile(
    r"api.key|credit balance|billing|usage limit|quota|model.not.found|(invalid|unknown|no) model"
    r"|model\b.{0,80}(not found|does not exist|not loaded|decommissioned)"
)
_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large|many tokens)")
# What a refusal of each optional feature mentions, in the order in which they are given up.
_FEATURES = {
    "temperature": re.compile(r"temperature"),
    "max_tokens": re.compile(r"max_completion_tokens"),
    "json_schema": re.compile(r"response.format|output.(config|format)|schema|grammar|structured"),
    "json_object": re.compile(r"response.format|json"),
    "system": re.compile(r"system\W+(role|message|prompt)|\Wsystem\W.*support|support.*\Wsystem\W|alternate"),
}

# At debug level the makers' clients log prompts and error bodies. Only our own calls are silenced.
_in_call = ContextVar("in_call", default=False)
for _maker in _MAKERS_URL:
    logging.getLogger(f"{_maker}._base_client").addFilter(lambda _: not _in_call.get())


class Completion(BaseModel):
    model_config = ConfigDict(frozen=True)

    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    #: The reply stopped at `max_tokens`.
    truncated: bool = False
    #: The service marked the reply as a refusal, which may come with no text.
    refused: bool = False


class _CallError(Exception):
    """`detail` may quote the prompt or the key. It is searched, and never shown."""

    def __init__(self, cause: str, status: int | None = None, detail: str = "", wait: float = 0) -> None:
        super().__init__(cause)
        self.cause, self.status, self.detail, self.wait = cause, status, detail, wait


class ChatClient:
    """Raises UnavailableError when the service is at fault, and BadInputError when the request is."""

    def __init__(self, endpoint: Endpoint, *, sleep: Callable[[float], None] = time.sleep) -> None:
        self._adopt(_connect(endpoint), endpoint.model, sleep)

    @classmethod
    def from_client(
        cls, client: Any, model: str, *, timeout: float = 30.0, sleep: Callable[[float], None] = time.sleep
    ) -> Self:
        """Uses a copy of an `openai.OpenAI` or `anthropic.Anthropic`, with its key, URL and connections."""
        bases = {base.__name__ for base in client.__class__.__mro__}
        if "SyncAPIClient" not in bases:
            raise ConfigError(
                f"expected a synchronous openai or anthropic client, not {type(client).__name__}. "
                "For Ollama, use openai.OpenAI with its /v1 URL"
            )
        self = cls.__new__(cls)
        self._adopt(client.with_options(max_retries=0, timeout=timeout), model, sleep)
        return self

    def _adopt(self, client: Any, model: str, sleep: Callable[[float], None]) -> None:
        self.model = model
        self._client = client
        self._is_openai = hasattr(client, "chat")
        self._sleep = sleep
        # Replaced whole and never mutated. Threads that race lose at worst a lesson, and learn it again.
        self._refused: frozenset[str] = frozenset()

    def complete(
        self, system: str, user: str, schema: Mapping[str, Any] | None = None, max_tokens: int = 1024
    ) -> Completion:
        """With a JSON schema, asks for as much structure as the server offers; the caller checks the text."""
        system, user = _encodable(system), _encodable(user)
        refused, retries = self._refused, 0
        while True:
            used = self._features(system, schema) - refused
            try:
                completion = self._call(system, user, schema, max_tokens, used)
            except _CallError as error:
                failure = error
            else:
                # Remembered only now: the success shows that the feature was the trouble.
                self._refused |= refused
                return completion
            if (failure.status is None or failure.status in _RETRIED) and retries < RETRIES:
                self._sleep(min(max(FIRST_WAIT * 2**retries, failure.wait), LONGEST_WAIT))
                retries += 1
            elif feature := _feature_to_drop(failure, used):
                refused |= {feature}
            else:
                raise self._error_for(failure)

    def _features(self, system: str, schema: Mapping[str, Any] | None) -> set[str]:
        if not self._is_openai:
            return {"json_schema"} if schema else set()
        features = {"temperature", "max_tokens"} | ({"system"} if system or schema else set())
        return features | ({"json_schema", "json_object"} if schema else set())

    def _error_for(self, failure: _CallError) -> Exception:
        if failure.status in _REQUEST_AT_FAULT and not _SERVICE_AT_FAULT.search(failure.detail):
            why = "it is too long for the model" if _TOO_LONG.search(failure.detail) else failure.cause
            return BadInputError(f"the service of {self.model} refused the request: {why}")
        hint = "; check its URL, model, key and account" if 300 <= (failure.status or 0) < 408 else ""
        return UnavailableError(f"the service of {self.model} is unavailable: {failure.cause}{hint}")

    def _call(
        self, system: str, user: str, schema: Mapping[str, Any] | None, max_tokens: int, used: set[str]
    ) -> Completion:
        if schema and "json_schema" not in used:
            system += f"\n\nAnswer with one JSON object that follows this schema: {json.dumps(schema)}"
        if self._is_openai:
            create, read = self._client.chat.completions.create, _read_openai
            arguments = _openai_arguments(system, user, schema, max_tokens, used)
        else:
            create, read = self._client.messages.create, _read_anthropic
            arguments = _anthropic_arguments(system, user, schema, max_tokens, used)
        token = _in_call.set(True)
        try:
            return read(create(model=self.model, **arguments))
        except Exception as error:
            # The makers' errors quote bodies, so none of them may leave this module or be chained.
            failure = _describe(error)
        finally:
            _in_call.reset(token)
        raise failure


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
        if endpoint.provider == "openai":
            from openai import DefaultHttpxClient, OpenAI, omit

            maker: Any = OpenAI
            http: Any = DefaultHttpxClient(follow_redirects=False)
            drop: Any = omit
        else:
            import anthropic

            maker, drop = anthropic.Anthropic, anthropic.omit
            http = anthropic.DefaultHttpxClient(follow_redirects=False)
    except ImportError:
        raise MissingExtraError("Calling a language model", "server") from None

    headers = {}
    if url != makers_url:
        ambient = os.environ.get(f"{prefix}_CUSTOM_HEADERS", "").splitlines()
        names = [line.partition(":")[0].strip() for line in ambient if ":" in line]
        headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], drop)
        headers |= {"Authorization": f"Bearer {key}"} if endpoint.provider == "openai" else {"X-Api-Key": key}
    return maker(
        api_key=key,
        base_url=url,
        timeout=endpoint.timeout,
        max_retries=0,
        default_headers=headers,
        http_client=http,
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


def _read_openai(reply: Any) -> Completion:
    choice = reply.choices[0]
    content = choice.message.content or choice.message.refusal or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    return Completion(
        text=_encodable(content),
        input_tokens=getattr(reply.usage, "prompt_tokens", 0) or 0,
        output_tokens=getattr(reply.usage, "completion_tokens", 0) or 0,
        truncated=choice.finish_reason == "length",
        refused=choice.finish_reason == "content_filter" or bool(choice.message.refusal),
    )


def _read_anthropic(reply: Any) -> Completion:
    return Completion(
        text=_encodable("".join(block.text for block in reply.content if block.type == "text")),
        input_tokens=getattr(reply.usage, "input_tokens", 0) or 0,
        output_tokens=getattr(reply.usage, "output_tokens", 0) or 0,
        truncated=reply.stop_reason == "max_tokens",
        refused=reply.stop_reason == "refusal",
    )


def _describe(error: Any) -> _CallError:
    kinds = {base.__name__ for base in type(error).__mro__}
    if "APIStatusError" in kinds:
        after = error.response.headers.get("retry-after", "")
        wait = float(after) if after.isdecimal() else 0
        return _CallError(f"HTTP {error.status_code}", error.status_code, str(error).lower(), wait)
    if "APITimeoutError" in kinds:
        return _CallError("it timed out")
    if "APIConnectionError" in kinds:
        return _CallError("the connection failed")
    return _CallError(f"its answer is not a chat reply ({type(error).__name__})", 200)


def _feature_to_drop(failure: _CallError, used: set[str]) -> str | None:
    # llama.cpp and some proxies report an unsupported field as a 500 or 501.
    if failure.status not in (400, 422, 500, 501) or _TOO_LONG.search(failure.detail):
        return None
    named = [name for name, mention in _FEATURES.items() if name in used and mention.search(failure.detail)]
    if not named and failure.status < 500 and not _SERVICE_AT_FAULT.search(failure.detail):
        named = [name for name in ("json_schema", "json_object", "temperature") if name in used]
    return named[0] if named else None


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
