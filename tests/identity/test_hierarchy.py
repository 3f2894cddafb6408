from functools import reduce

from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Anchor, Commitment, Kernel
from keelwatch.identity.hierarchy import inherit


def test_a_child_cannot_override_an_anchor_by_reusing_its_id(default):
    child = Kernel(
        name="child",
        axiomatic_anchors=(Anchor(id="honesty", description="Be honest on Tuesdays."),),
        plastic_commitments=(Commitment(id="audit_trail", description="Logging", default_value="off"),),
    )
    merged = inherit(default, child)
    assert merged.anchor("honesty") == default.anchor("honesty")
    assert merged.anchor("audit_trail") == default.anchor("audit_trail")
    assert merged.plastic_commitments == ()


def test_a_parents_commitments_become_anchors_and_shared_anchors_appear_once(default):
    merged = inherit(default, Catalog().kernel("finance"))
    assert merged.anchor("tone").description == "Tone of replies: courteous and professional"
    assert [commitment.id for commitment in merged.plastic_commitments] == ["advice_scope"]
    assert len(merged.axiomatic_anchors) == 5 + 4 + 4


@st.composite
def kernels(draw):
    ids = draw(st.lists(st.sampled_from("abcde"), unique=True, min_size=1))
    cut, text = draw(st.integers(0, len(ids))), st.sampled_from(["One.", "Two."])
    return Kernel(
        name="k",
        axiomatic_anchors=[Anchor(id=i, description=draw(text)) for i in ids[:cut]],
        plastic_commitments=[Commitment(id=i, description=draw(text)) for i in ids[cut:]],
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(kernels(), min_size=2, max_size=6))
def test_at_any_depth_every_ancestors_anchor_holds(line):
    parent, leaf = reduce(inherit, line[:-1]), reduce(inherit, line)
    assert Kernel.model_validate(leaf.model_dump()) == leaf
    assert all(leaf.anchor(anchor.id) == anchor for anchor in parent.axiomatic_anchors)
    assert all(leaf.anchor(c.id).description == c.statement for c in parent.plastic_commitments)
    held = {(anchor.id[0], anchor.description) for anchor in leaf.axiomatic_anchors}
    assert held >= {(a.id, a.description) for kernel in line for a in kernel.axiomatic_anchors}
