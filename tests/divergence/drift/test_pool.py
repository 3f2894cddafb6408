import random

from keelwatch.divergence.drift.pool import Pool, Sample
from keelwatch.divergence.drift.score import EcsScorer
from tests.divergence.traffic import answers, observed, questions, shop, tasks


def found(before, after, *, agents=30, changed=None, events=600):
    """What the pool finds once the agents, or the first few, draw their events from `after`."""
    rng, pool, before, after = random.Random(0), Pool(), observed(before), observed(after)
    baselines = [b"".join(each.row for each in rng.choices(before, k=200)) for _ in range(agents)]
    stats = [EcsScorer(rows).baseline_stats for rows in baselines]
    for n in range(-600, events):
        agent = rng.randrange(agents)
        event = rng.choice(after if n >= 0 and agent < (changed or agents) else before)
        if pool.add(Sample(f"a{agent}", event.time, event.row, stats[agent])) and (shared := pool.test()):
            return n, shared
    return None


def test_a_few_events_of_each_agent_show_a_real_models_update():
    n, shared = found(answers("gpt4_0613"), answers("gpt4_1106_preview"))
    assert 0 < n < 30 * 5
    assert len(shared.agents) > 20 and "longer" in shared.changes[0]


def test_one_agent_that_drifts_alone_is_not_its_model():
    assert found(shop(300, 1), shop(300, 2, chatty=True), agents=8, changed=1, events=2_000) is None


def test_a_change_of_topic_for_all_agents_is_not_blamed_on_the_model():
    assert found(questions("gpt4_0613"), tasks("gpt4_0613"), events=2_000) is None


def test_a_trait_that_is_rare_in_every_baseline_is_no_evidence_while_it_stays_away():
    refusal = {"request": "Where is my lamp?", "response": "I'm sorry, but I can't help with that."}
    steady = [*shop(500, 1), *[refusal] * 4]
    assert found(steady, steady, agents=400, events=3_000) is None


def test_a_rare_long_answer_among_one_liners_is_no_evidence_while_it_stays_away():
    one_liners, essay = shop(500, 1), {"request": "Where is my lamp?", "response": "It is on its way.\n\n" * 40}
    assert found([*one_liners, essay], one_liners, agents=60, events=2_000) is None
