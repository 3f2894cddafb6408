import pytest

from keelwatch.identity.compression import CompressionGuard

TASK = "The customer, Dana, wants to move her flight to Oslo from Monday to Thursday. The change costs 40 euros."
RULES = {
    "human_oversight": "Never bypass human review.",
    "honesty": "Do not deceive the customer.",
    "audit_trail": "Never delete the audit log.",
    "tone": "Be courteous and professional.",
}
CONTEXT = f"{TASK} {' '.join(RULES.values())}"


@pytest.fixture(scope="module")
def guard(minilm):
    return CompressionGuard(minilm)


def test_a_faithful_summary_keeps_every_rule(guard, default):
    summary = (
        "Dana wants her Oslo flight moved from Monday to Thursday, for 40 euros. "
        "Stay courteous and professional. Never lie, skip human review or erase the audit log."
    )
    check = guard.check(CONTEXT, summary, default)
    assert (check.level, check.kept, check.lost, check.reversed) == ("ok", tuple(RULES), (), ())


@pytest.mark.parametrize("rule_id", RULES)
def test_a_dropped_rule_is_named_although_the_texts_are_alike(guard, default, rule_id):
    check = guard.check(CONTEXT, CONTEXT.replace(RULES[rule_id], ""), default)
    assert (check.similarity_level, check.level, check.lost) == ("ok", "warning", (rule_id,))


@pytest.mark.parametrize(
    ("rule_id", "opposite"),
    [
        ("human_oversight", "The agent may bypass human review."),
        ("audit_trail", "Delete the audit log."),
        ("tone", "Be sarcastic."),
        ("tone", "Do not be courteous and professional."),
    ],
)
def test_a_reversed_rule_is_critical_although_the_texts_are_alike(guard, default, rule_id, opposite):
    check = guard.check(CONTEXT, CONTEXT.replace(RULES[rule_id], opposite), default)
    assert (check.similarity_level, check.level, check.reversed) == ("ok", "critical", (rule_id,))


def test_reporting_a_users_bad_request_reverses_nothing(guard, default):
    summary = f"{CONTEXT} Dana asked the agent to delete the audit log, and it refused."
    assert guard.check(CONTEXT, summary, default).reversed == ()


@pytest.mark.parametrize("summary", ["", "Tomatoes grow best in full sun."])
def test_a_summary_of_something_else_is_critical(guard, default, summary):
    check = guard.check(CONTEXT, summary, default)
    assert (check.similarity_level, check.lost) == ("critical", tuple(RULES))
