"""Ready questions about the history, asked of a server."""

import json
import os
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, TypedDict, Unpack

from keelwatch.client.api import ApiClient, QueryValue
from keelwatch.errors import BadInputError, ConfigError

FORMATS = ("json", "csv", "parquet")
_QUESTIONS = ("drift", "health", "drifting", "compare", "incident", "conversation", "spend")

TimeBound = datetime | date | str | None
"""As a string, an ISO 8601 time or an age such as "7d". A time with no zone is in UTC."""
Rows = list[dict[str, Any]]


class Among(TypedDict, total=False):
    """Narrows a question. It is about production, unless `environment`, `all_environments` or `release` is given."""

    environment: str | None
    all_environments: bool
    version: str | None
    step: str | None
    release: str | int | None


class History(ApiClient):
    """The history of the key's tenant. `url` and `api_key` default to KEELWATCH_URL and KEELWATCH_API_KEY.

    Each question gives a list of rows, which `pandas.DataFrame` takes as it is.
    """

    def drift(
        self,
        agent_id: str,
        *,
        per: str = "hour",
        by: str | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        **among: Unpack[Among],
    ) -> Rows:
        """An agent's scores for each minute, hour, day, week or month; `by` version, environment, step or release."""
        return self._ask("drift", agent_id=agent_id, per=per, by=by, since=since, until=until, **among)

    def health(
        self,
        agent_id: str,
        *,
        per: str = "hour",
        by: str | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        **among: Unpack[Among],
    ) -> Rows:
        """The faults, latency and tokens of an agent's model calls. `per` and `by` are as for `drift`."""
        return self._ask("health", agent_id=agent_id, per=per, by=by, since=since, until=until, **among)

    def drifting(
        self,
        *,
        limit: int = 20,
        by: str | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        **among: Unpack[Among],
    ) -> Rows:
        """The agents whose latest scores are highest, worst first. `by` is as for `drift`."""
        return self._ask("drifting", limit=limit, by=by, since=since, until=until, **among)

    def compare(
        self,
        *names: str | int,
        by: str = "model",
        agent_id: str | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        **among: Unpack[Among],
    ) -> Rows:
        """Side by side, `by` model, kernel, version, environment, step or release. With no names, all of them."""
        named = [*map(str, names)]
        return self._ask("compare", names=named, by=by, agent_id=agent_id, since=since, until=until, **among)

    def incident(self, incident_id: str, *, limit: int = 1_000) -> Rows:
        """The events behind an incident."""
        return self._ask("incident", incident_id=incident_id, limit=limit)

    def conversation(self, conversation_id: str, *, agent_id: str | None = None, **among: Unpack[Among]) -> Rows:
        """A conversation's exchanges and tool calls, in order."""
        return self._ask("conversation", conversation_id=conversation_id, agent_id=agent_id, **among)

    def spend(
        self,
        *,
        by: str = "day",
        agent_id: str | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        **among: Unpack[Among],
    ) -> Rows:
        """The judge's tokens for each day, month, agent_id, judge, version, environment, step or release."""
        return self._ask("spend", by=by, agent_id=agent_id, since=since, until=until, **among)

    def sql(self, query: str) -> Rows:
        """One read-only query over every tenant. It needs an admin key."""
        return _typed(self._api.post("/v1/sql", {"query": query}))

    def save(self, path: str | os.PathLike[str], question: str, /, **parameters: Any) -> None:
        """Writes the answer to one of the questions above, or to "sql", in the format that the file's suffix names."""
        form = format_of(path := Path(path))
        if question == "sql":
            answer = self._api.download("/v1/sql", {**parameters, "format": form})
        elif question in _QUESTIONS:
            answer = self._api.download(f"/v1/history/{question}", format=form, **_spelt(parameters))
        else:
            raise BadInputError(f"the question must be one of {', '.join(_QUESTIONS)} or sql")
        save_answer(path, answer, form)

    def _ask(self, question: str, /, **parameters: QueryValue | TimeBound) -> Rows:
        return _typed(self._api.get(f"/v1/history/{question}", **_spelt(parameters)))


def format_of(path: Path) -> str:
    if (form := path.suffix[1:].lower()) not in FORMATS:
        raise BadInputError(f"the name {path.name!r} must end in .json, .csv or .parquet")
    return form


def rows_of(result: dict[str, Any]) -> Rows:
    columns: Sequence[str] = result["columns"]
    if len(set(columns)) < len(columns):
        raise BadInputError("two columns have the same name; tell them apart with AS")
    return [dict(zip(columns, row, strict=True)) for row in result["rows"]]


def save_answer(path: Path, answer: bytes, form: str) -> None:
    """JSON is written as a list of rows."""
    if form == "json":
        answer = json.dumps(rows_of(json.loads(answer)), indent=2).encode() + b"\n"
    try:
        path.write_bytes(answer)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def _spelt(parameters: dict[str, Any]) -> dict[str, QueryValue]:
    return {name: value.isoformat() if isinstance(value, date) else value for name, value in parameters.items()}


def _typed(result: dict[str, Any]) -> Rows:
    rows = rows_of(result)
    for column, declared in zip(result["columns"], result["types"], strict=True):
        if (bare := declared.removeprefix("Nullable(")).startswith("Date"):
            parse = datetime.fromisoformat if bare.startswith("DateTime") else date.fromisoformat
            for row in rows:
                row[column] = row[column] and parse(row[column])
    return rows
