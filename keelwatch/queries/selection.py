"""The parameters by which a ready question is narrowed to an environment, a version, a step or a release."""

from typing import Literal

from pydantic import Field

from keelwatch.errors import BadInputError
from keelwatch.records.base import PRODUCTION, Model
from keelwatch.records.event import Name
from keelwatch.sinks.tables import TENANT

Label = Literal["version", "environment", "step", "release"]
"""Columns of the view `scores`."""

Sql = tuple[str, dict[str, object]]

_NUMBER_DIGITS = 9


class Selection(Model):
    """Which events a question is about: those in production, unless it asks for others."""

    environment: Name | None = Field(default=None, description="By default production.")
    all_environments: bool = False
    version: Name | None = None
    step: Name | None = None
    release: Name | None = Field(default=None, description="Its id or, with an agent, its number.")

    def in_environment(self, *, told_apart: bool = False) -> Sql:
        """A condition for any view. `told_apart` says that no row of the answer will hold two environments."""
        if self.environment and self.all_environments:
            raise BadInputError("name an environment or ask for all, and not both")
        # A release belongs to one environment.
        if not self.environment and (self.all_environments or self.release or told_apart):
            return "true", {}
        return "environment = {environment:String}", {"environment": self.environment or PRODUCTION}

    def with_labels(self, agent_id: str | None) -> Sql:
        """A condition for the view `scores`. It has no parameters if it selects all."""
        named = {label: name for label, name in (("version", self.version), ("step", self.step)) if name}
        conditions, parameters = [f"{label} = {{{label}:String}}" for label in named], dict[str, object](named)
        if self.release:
            if self.release.isdigit() and len(self.release) <= _NUMBER_DIGITS and not agent_id:
                raise BadInputError("each agent numbers its own releases; name the agent, or give the release's id")
            conditions.append(is_release("releases"))
            parameters["releases"] = [self.release]
        return " AND ".join(conditions) or "true", parameters


def is_release(parameter: str) -> str:
    """A condition for the view `scores`. The parameter is a list of releases' ids and numbers."""
    return (
        "(agent_id, ifNull(release, '')) IN (SELECT agent_id, release FROM releases "
        f"WHERE {TENANT} AND hasAny([release, toString(number)], {{{parameter}:Array(String)}}))"
    )


def grouped(rows: str, by: str | None, *first: str) -> tuple[str, str]:
    """What to select from, and the columns to group by. A release comes with its agent and its number."""
    if by != "release":
        return f"({rows})", ", ".join(filter(None, (*first, by)))
    numbers = f"SELECT agent_id, release, toNullable(number) AS release_number FROM releases WHERE {TENANT}"
    source = f"({rows}) AS selected LEFT ANY JOIN ({numbers}) AS numbers USING (agent_id, release)"
    return source, ", ".join(dict.fromkeys((*first, "agent_id", "release_number", "release")))
