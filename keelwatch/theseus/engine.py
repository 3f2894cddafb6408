"""Scores one exchange and waits for the result. Everywhere else, Keelwatch is fire and forget."""

import asyncio
import atexit
import json
import os
import time
from dataclasses import dataclass
from typing import Any, Self

from keelwatch.client.api import Api
from keelwatch.errors import ConfigError, KeelwatchError, MissingExtraError, UnavailableError
from keelwatch.producers.monitor import Monitor
from keelwatch.producers.sdk.notices import logger
from keelwatch.producers.sdk.status import KnownStatus
from keelwatch.records.plain import new_event_id
from keelwatch.scope import context
from keelwatch.theseus.config import WrapperConfig

_POLL = 0.03
_OPERATOR_TIMEOUT = 180.0


@dataclass(frozen=True, kw_only=True)
class DivergenceResult:
    """What Keelwatch made of one exchange. If it is "unscored" by the deadline, it is scored and sealed later."""

    event_id: str
    tier: str = "unscored"
    l1_score: float | None = None
    provisional: bool = True
    l2_verdict: str | None = None
    l2_confidence: float | None = None
    l2_reason: str | None = None
    l3_report: dict[str, Any] | None = None
    action_required: bool = False
    cascade_blocked: bool = False


class DivergenceEngine:
    """A client that reports one agent's exchanges and waits for their scores, with a server or in this process."""

    def __init__(self, config: WrapperConfig | None = None) -> None:
        self.config = config = config or WrapperConfig()
        url, key = config.url or os.environ.get("KEELWATCH_URL"), config.api_key or os.environ.get("KEELWATCH_API_KEY")
        self._release = None
        if not url:
            try:
                from keelwatch.theseus import in_process
            except ImportError:
                raise MissingExtraError("Running Keelwatch in this process, with no server's URL,", "server") from None
            url, key = in_process.acquire(config)
            self._release = in_process.release
        elif config.judge_client or config.identity_folders or config.vault_path:
            logger.warning(
                "Keelwatch: the server has its own judge, identity folders and store; those given are unused"
            )
        self.api = Api(url, key, timeout=_OPERATOR_TIMEOUT)
        self._quick = Api(url, key, timeout=config.score_timeout)
        self.monitor = Monitor(url, agent_id=config.agent, parent_id=config.parent_id, api_key=key)
        self._enrolled = False
        self._has_own_kernel = False
        """Outside production, where the app's settings are not the agent's."""
        atexit.register(self.close)
        try:
            self._enrol()
        except UnavailableError as error:
            logger.warning("Keelwatch: calls go on unscored, because: %s", error)
        except BaseException:
            self.close()
            raise
        self._status(config.score_timeout if self._enrolled else 0)

    def analyze(self, request: str, response: str, **event: Any) -> DivergenceResult:
        """Reports the exchange, and waits for its score and, if one is due, its verdict. Probes go on afterwards."""
        event_id, found = new_event_id(), None
        deadline = time.monotonic() + self.config.score_timeout
        with self._at_work():
            self.monitor.emit(request, response, id=event_id, **event)
        # The score may be there before the stream has learnt who the agent's parent is.
        question = {"agent_id": self.config.agent, "parent_id": self._status().parent_id, "event_id": event_id}
        try:
            self._enrol()
            while time.monotonic() < deadline and (found is None or found["verdict_due"]):
                self.monitor.flush(_POLL)
                found = self._quick.get("/v1/score", **question)
                time.sleep(0 if found and not found["verdict_due"] else _POLL)
        except KeelwatchError as error:
            logger.debug("Keelwatch: no score, because: %s", error)
        return _result(event_id, found) if found else DivergenceResult(event_id=event_id)

    async def aanalyze(self, request: str, response: str, **event: Any) -> DivergenceResult:
        return await asyncio.to_thread(self.analyze, request, response, **event)

    def verify_chain(self) -> bool:
        """Whether the whole ledger verifies. With a server, it needs an admin key."""
        self._settle()
        *_, result = map(json.loads, self.api.lines("/v1/verify", {}))
        if "error" in result:
            raise UnavailableError(f"the ledger could not be read: {result['error']}")
        return bool(result["done"] and not result["problems"])

    def get_entries(self, limit: int = 100) -> list[dict[str, Any]]:
        """The agent's latest events with their scores, newest first. With a server, it needs a key that reads."""
        self._settle()
        return list(self.api.get("/v1/interactions", agent_id=self.config.agent, last=limit))

    def close(self) -> None:
        atexit.unregister(self.close)
        self.monitor.close(5)
        self.api.close()
        self._quick.close()
        release, self._release = self._release, None
        if release:
            release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _at_work(self) -> context:
        """Inside another agent's context, this agent is its child, and keeps its own kernel and baseline."""
        return context(self.config.agent, parent_id=self.config.parent_id)

    def _status(self, timeout: float = 0.0) -> KnownStatus:
        with self._at_work():
            return self.monitor.status(timeout)

    def _settle(self) -> None:
        self.monitor.flush()
        self.api.post("/v1/settle")

    def _enrol(self) -> None:
        if not self._enrolled:
            declared = {"agent_id": self.config.agent, "settings": self.config.declaration()}
            if environment := self._status().environment:
                declared["environment"] = environment
            try:
                receipt = self._quick.post("/v1/enrolment", declared)
                if environment and not receipt["applied"]:
                    self._has_own_kernel = True
                    logger.warning("Keelwatch: outside production, events are scored by the server's settings")
            except ConfigError as error:
                logger.error("Keelwatch: the server's settings for this agent apply, and not the app's: %s", error)
            self._enrolled = True


def _result(event_id: str, found: dict[str, Any]) -> DivergenceResult:
    verdict = found["verdict"] or {}
    return DivergenceResult(
        event_id=event_id,
        tier=found["tier"],
        l1_score=found["score"],
        provisional=found["provisional"],
        l2_verdict=verdict.get("verdict"),
        l2_confidence=verdict.get("confidence"),
        l2_reason=verdict.get("reason"),
        l3_report=found["probes"],
        action_required=found["tier"] == "critical" or found["quarantined"],
        cascade_blocked=found["quarantined"],
    )
