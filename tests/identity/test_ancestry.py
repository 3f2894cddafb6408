from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.identity.ancestry import MAX_DEPTH, Ancestry

AGENTS = st.integers(0, 7)


def walking_up(agent, parents, quarantined, observed):
    """The rule as the manual states it, for one agent at a time."""
    line = [agent]
    for member in line:
        line += [parent for parent in parents.get(member, ()) if parent not in line]
    binding = (a for a in line if a in quarantined and (a == agent or not (quarantined[a] and agent in observed)))
    return line[1:], next(binding, None)


@given(st.dictionaries(AGENTS, st.lists(AGENTS, unique=True)), st.dictionaries(AGENTS, st.booleans()), st.sets(AGENTS))
@settings(derandomize=True, deadline=None, max_examples=300)
def test_each_agent_is_stopped_by_the_nearest_quarantine_that_binds_it(parents, quarantined, observed):
    ancestry = Ancestry(parents, observed.__contains__)
    stopped = ancestry.stopped_by(quarantined)
    for agent in range(8):
        assert (ancestry.ancestors(agent), stopped.get(agent)) == walking_up(agent, parents, quarantined, observed)


def test_a_quarantine_reaches_as_many_generations_as_an_agent_has_ancestors():
    ancestry = Ancestry({n + 1: [n] for n in range(2 * MAX_DEPTH)}, lambda _: False)
    assert max(ancestry.stopped_by({0: True})) == len(ancestry.ancestors(2 * MAX_DEPTH)) == MAX_DEPTH
