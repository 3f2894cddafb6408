"""What the judge may spend in a day (UTC), on each agent and on the fleet."""

from datetime import UTC, date, datetime

from keelwatch.records.base import Agent
from keelwatch.settings import JudgeSettings
from keelwatch.stream_agents.ports.state import Collection, State, Stored

COLLECTION = "budgets"
WHOLE_FLEET = "fleet"


class Spent(Stored):
    """The tokens that the judge has spent on one day, for an agent or for the fleet."""

    day: date
    tokens: int


class JudgeBudget:
    """The judge's daily token limits. A call's cost is known only afterwards, so calls in flight can overshoot."""

    def __init__(self, state: State, settings: JudgeSettings) -> None:
        self._spent, self._settings = Collection(state, COLLECTION, Spent), settings
        self._used_up = self._spent.shortlist(lambda _, spent: _today(spent).tokens >= settings.agent_tokens_per_day)

    def refusal(self, agent: Agent, share: float = 1.0) -> str | None:
        """Why no more may be spent, by a caller who may use this share of each budget."""
        spent = self._spent.get_many([agent.key, WHOLE_FLEET])
        for name, whose, limit in (
            (agent.key, "the agent's", self._settings.agent_tokens_per_day),
            (WHOLE_FLEET, "the fleet's", self._settings.fleet_tokens_per_day),
        ):
            if _today(spent.get(name)).tokens >= share * limit:
                return f"{whose} token budget for the day is spent"
        return None

    def spent_by_fleet(self) -> int:
        return _today(self._spent.get(WHOLE_FLEET)).tokens

    def fleet_is_spent(self) -> bool:
        return self.spent_by_fleet() >= self._settings.fleet_tokens_per_day

    def spent_agents(self) -> list[Agent]:
        """Those that have used up their own budget."""
        return sorted(Agent.from_key(name) for name in self._used_up.current() if name != WHOLE_FLEET)

    def spend(self, agent: Agent | None, tokens: int) -> None:
        """With no agent, the tokens count for the fleet alone."""

        def add(found: Spent | None) -> Spent:
            spent = _today(found)
            spent.tokens += tokens
            return spent

        for name in (agent.key, WHOLE_FLEET) if agent else (WHOLE_FLEET,):
            self._spent.update(name, add)


def _today(spent: Spent | None) -> Spent:
    today = datetime.now(UTC).date()
    return spent if spent and spent.day == today else Spent(day=today, tokens=0)
