from tests.support.month import UNANNOUNCED, Month
from tests.support.stores import stepped


def test_a_month_on_real_answers_pages_only_for_what_nobody_announced(tmp_path):
    with stepped(tmp_path) as pipeline:
        found = Month(seed=0).run(pipeline)
    shown = [(each.agent_id, day, each.kind, paged == day) for each, day, paged in found if not each.part_of]
    assert shown == [(each.agent, each.day, each.kind, each.pages) for each in UNANNOUNCED]
    assert sum(paged is not None for _, _, paged in found) == sum(each.pages for each in UNANNOUNCED)
