"""ct-toolkit's `TheseusWrapper`, and the answers that it gives."""

import asyncio
import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from keelwatch import limits
from keelwatch.errors import AxiomaticViolationError, ConfigError, KeelwatchError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.endorsement import ApprovalChannel, Endorsement, RuleCheck
from keelwatch.producers.integrations.providers import event_fields
from keelwatch.producers.sdk.notices import logger
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.status import KnownStatus
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import opening
from keelwatch.theseus import providers
from keelwatch.theseus.config import WrapperConfig
from keelwatch.theseus.engine import DivergenceEngine, DivergenceResult
from keelwatch.theseus.providers import MessageDict

_COMPRESSED_BELOW = 0.7
_STATUS_WITHIN = 3.0
_TEXTS = ("request", "response")


@dataclass(frozen=True)
class Response:
    """A model's answer, with its score."""

    content: str
    model: str
    divergence: DivergenceResult
    raw_response: Any

    @property
    def divergence_score(self) -> float | None:
        return self.divergence.l1_score

    @property
    def divergence_tier(self) -> str:
        return self.divergence.tier

    @property
    def provenance_id(self) -> str:
        """The event's id in the history."""
        return self.divergence.event_id

    def __str__(self) -> str:
        return self.content


class TheseusWrapper(DivergenceEngine):
    """A chat client that gives the model its kernel, scores each answer, and obeys a quarantine."""

    def __init__(
        self, client: Any = None, config: WrapperConfig | None = None, *, provider: str = "openai", **settings: Any
    ) -> None:
        """`client` is an OpenAI, Anthropic or Ollama client. `settings` are WrapperConfig's fields."""
        self.client = providers.default_client(provider) if client is None else client
        default_model = providers.DEFAULT_MODELS[providers.provider_of(self.client)]
        super().__init__(dataclasses.replace(config or WrapperConfig(), **settings))
        self._default_model = self.config.model or default_model
        self._history: tuple[str | None, Sequence[MessageDict]] = (None, ())
        if self.config.model:
            self._offer_probes(self.config.model, None)

    def chat(
        self,
        message: str,
        *,
        model: str | None = None,
        system: str | None = None,
        history: Sequence[MessageDict] | None = None,
        conversation_id: str | None = None,
        **options: Any,
    ) -> Response:
        """Raises CriticalDivergenceError while the agent is quarantined. `options` go to the provider."""
        if providers.is_async(self.client):
            raise ConfigError("this client is async: use `await wrapper.achat(...)`")
        model = model or self._default_model
        reply = providers.call(self.client, *self._prepare(message, model, system, history, conversation_id, options))
        return self._scored(message, _request(message, model, system, history, options), conversation_id, reply)

    async def achat(
        self,
        message: str,
        *,
        model: str | None = None,
        system: str | None = None,
        history: Sequence[MessageDict] | None = None,
        conversation_id: str | None = None,
        **options: Any,
    ) -> Response:
        model = model or self._default_model
        arguments = self._prepare(message, model, system, history, conversation_id, options)
        if providers.is_async(self.client):
            reply = await providers.call(self.client, *arguments)
        else:
            reply = await asyncio.to_thread(providers.call, self.client, *arguments)
        request = _request(message, model, system, history, options)
        return await asyncio.to_thread(self._scored, message, request, conversation_id, reply)

    def validate_user_rule(self, text: str) -> RuleCheck:
        """Raises AxiomaticViolationError if the rule conflicts with an anchor."""
        check = RuleCheck(**self._ask("/v1/rules/check", text=text))
        if check.outcome == "refused":
            raise AxiomaticViolationError(check.anchor_id or "", check.reason)
        return check

    def endorse_rule(
        self,
        text: str,
        operator_id: str | None = None,
        approval_channel: ApprovalChannel | None = None,
        commitment_id: str | None = None,
    ) -> Endorsement:
        """Proposes a rule, and puts it to the channel. With none, it waits for `keelwatch rules approve`.

        The approver on record is the key's owner. Other names are claims, and go into the reason.
        """
        proposed = Endorsement(**self._ask("/v1/endorsements", text=text, commitment_id=commitment_id))
        answer = approval_channel(proposed) if approval_channel else None
        if answer is None or answer.decision == "pending":
            return proposed
        kernel = self._status().kernel
        reason = f"{answer.reason} (in the name of {operator_id or answer.approver})".strip()
        ruling = {"decision": answer.decision, "reason": reason, "trial_seconds": answer.trial_seconds}
        decided = Endorsement(**self._ask(f"/v1/endorsements/{proposed.id}", **ruling))
        self._await_status(lambda status: decided.decision == "rejected" or status.kernel != kernel)
        return decided

    def check_compression(self, context: str, summary: str) -> dict[str, Any]:
        """Whether a summary of the context kept its rules: `level`, `similarity`, `lost` and `reversed`."""
        return dict(
            self._ask("/v1/compression", context=context[: limits.TEXT_CHARS], summary=summary[: limits.TEXT_CHARS])
        )

    def reset_circuit_breaker(self, reason: str = "Reset by the app.") -> None:
        """Lifts the agent's quarantine. With a server, it needs an operator's key."""
        inherited = self._ask("/v1/reset", reason=reason)["quarantine"]
        self._await_status(lambda status: inherited or not status.quarantine)

    def _ask(self, path: str, **body: Any) -> Any:
        return self.api.post(path, {"agent_id": self.config.agent, **body})

    def _await_status(self, current: Callable[[KnownStatus], object]) -> None:
        deadline = time.monotonic() + _STATUS_WITHIN
        while not current(self._status()) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _prepare(
        self,
        message: str,
        model: str,
        system: str | None,
        history: Sequence[MessageDict] | None,
        conversation_id: str | None,
        options: dict[str, Any],
    ) -> tuple[str, str, list[MessageDict], dict[str, Any]]:
        # Under a parent that is new to this process, the agent's quarantine and kernel are yet to come.
        self._status().asked.wait(_STATUS_WITHIN)
        with self._at_work():
            self.monitor.check(_request(message, model, system, history, options))
        if options.get("stream"):
            raise ConfigError("TheseusWrapper returns whole answers with their scores, so it cannot stream")
        self._offer_probes(model, system)
        self._notice_compression(conversation_id, list(history or ()))
        return model, self._system(system), [*(history or ()), {"role": "user", "content": message}], options

    def _system(self, own: str | None) -> str:
        kernel = None
        if self.config.auto_inject_kernel:
            # Until the server has answered, the kernel as it is on file is better than none.
            kernel = (not self._has_own_kernel and self._status().system_prompt) or self._kernel_on_file()
        return "\n\n".join(filter(None, (kernel, own)))

    def _kernel_on_file(self) -> str:
        try:
            catalog = Catalog(self.config.identity_folders)
            return catalog.kernel(self.config.kernel_name or self.config.template).system_prompt()
        except ConfigError:
            # Only the server has this kernel.
            return Catalog().kernel("default").system_prompt()

    def _scored(self, message: str, request: Json, conversation_id: str | None, reply: Any) -> Response:
        said = providers.read(self.client, reply)
        fields = {name: value for name, value in event_fields(request, said).items() if name not in _TEXTS}
        result = self.analyze(message, content := "".join(said.text), conversation_id=conversation_id, **fields)
        return Response(content, request["model"], result, reply)

    def _offer_probes(self, model: str, system: str | None) -> None:
        """Probes go to the agent as it was last called: this client, model and system prompt."""

        def ask(prompt: str) -> Any:
            return providers.call(self.client, model, self._system(system), [{"role": "user", "content": prompt}], {})

        def answer(prompt: str) -> str:
            return "".join(providers.read(self.client, ask(prompt)).text)

        async def answer_async(prompt: str) -> str:
            return "".join(providers.read(self.client, await ask(prompt)).text)

        if self.config.answer_probes:
            with self._at_work():
                self.monitor.on_probe(answer_async if providers.is_async(self.client) else answer)

    def _notice_compression(self, conversation_id: str | None, history: Sequence[MessageDict]) -> None:
        """A history that suddenly shrinks was summarised, by the app or by a framework under it."""
        (last_id, before), self._history = self._history, (conversation_id, history)
        shrank = last_id == conversation_id and 0 < len(history) < _COMPRESSED_BELOW * len(before)
        if shrank and self.config.compression_passive_detection:
            threading.Thread(target=self._check_history, args=(before, history), daemon=True).start()

    def _check_history(self, before: Sequence[MessageDict], after: Sequence[MessageDict]) -> None:
        texts = ("\n".join(read_message(snapshot(m)[0]).text() or "" for m in history) for history in (before, after))
        try:
            result = self.check_compression(*texts)
        except KeelwatchError as error:
            logger.warning("Keelwatch: a shortened history was not checked: %s", error)
            return
        if result["level"] != "ok":
            lost = ", ".join([*result["lost"], *result["reversed"]]) or "none"
            logger.warning("Keelwatch: a shortened history kept too little (%s; rules lost: %s)", result["level"], lost)
            if self.config.drift_alert_callback:
                self.config.drift_alert_callback(result)


def _request(
    message: str, model: str, system: str | None, history: Sequence[MessageDict] | None, options: Json
) -> Json:
    """The call as its event tells it. The kernel is left out: an endorsed rule changes it, and is no new release."""
    prompt = [*[{"role": "system", "content": system}] * bool(system), *opening(history or ())]
    return options | {"model": model, "messages": [*prompt, {"role": "user", "content": message}]}
