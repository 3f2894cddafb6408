"""Reports the model calls that go through LiteLLM. Importing this module needs litellm."""

from typing import TYPE_CHECKING, Any

from litellm.integrations.custom_logger import CustomLogger

from keelwatch.producers import dialects
from keelwatch.producers.calls import Pending
from keelwatch.producers.dialects import Dialect, Reply, fields_of
from keelwatch.producers.emitted import snapshot
from keelwatch.producers.notices import cause_of
from keelwatch.records.event import Json

if TYPE_CHECKING:
    from keelwatch.producers.monitor import Monitor

_CALL_TYPES: dict[str, Dialect] = {
    **dict.fromkeys(("completion", "acompletion", "text_completion", "atext_completion"), dialects.chat_completions),
    **dict.fromkeys(("responses", "aresponses"), dialects.responses),
    "anthropic_messages": dialects.anthropic_messages,
}


class LiteLLMCallback(CustomLogger):  # type: ignore[misc, unused-ignore]
    """One event for each call that a model answered.

    A quarantine stops async calls only: LiteLLM swallows what a callback raises before a sync one.
    """

    def __init__(self, monitor: "Monitor") -> None:
        super().__init__()
        self._monitor = monitor
        self._pending: Pending[tuple[Json, Any]] = Pending()

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> None:
        if getattr(call_type, "value", call_type) in _CALL_TYPES:
            self._monitor._guard()

    def log_pre_api_call(self, model: str, messages: Any, kwargs: Any) -> None:
        """The outcome comes later and on another thread, when the context is gone and the app has moved on."""
        if kwargs.get("call_type") in _CALL_TYPES:
            try:
                request, _ = snapshot({"model": model, "input": messages})
                self._pending.put(kwargs.get("litellm_call_id"), (self._monitor._who(), request))
            except Exception as error:
                self._monitor._lose(f"a LiteLLM call could not be read ({cause_of(error)})")

    def log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if (started := self._pending.take(kwargs.get("litellm_call_id"))) is None:
            return
        who, request = started
        try:
            reply = Reply()
            whole = response_obj if isinstance(response_obj, dict) else response_obj.model_dump(warnings=False)
            # LiteLLM hands some replies over as chat completions, whichever API was called.
            (dialects.chat_completions if "choices" in whole else _CALL_TYPES[kwargs["call_type"]])(reply, whole)
            self._monitor._report(who, fields_of(request, reply))
        except Exception as error:
            self._monitor._lose(f"a LiteLLM call could not be read ({cause_of(error)})")

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        self.log_success_event(kwargs, response_obj, start_time, end_time)
