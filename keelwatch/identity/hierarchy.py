"""A sub-agent is bound by everything that binds its parent."""

from keelwatch.identity.formats import Anchor, Kernel, digest_of


def inherit(parent: Kernel, child: Kernel) -> Kernel:
    """The child's kernel under its parent's. For a deeper tree, pass the result as the next parent."""
    anchors = {anchor.id: anchor for anchor in parent.axiomatic_anchors}
    for commitment in parent.plastic_commitments:
        anchors[commitment.id] = Anchor(
            id=commitment.id, description=commitment.statement, keywords=commitment.keywords, fixed_from=parent.name
        )
    commitments = tuple(c for c in child.plastic_commitments if c.id not in anchors)
    reserved = {commitment.id for commitment in commitments}

    for anchor in child.axiomatic_anchors:
        # Under a reused id both anchors hold: dropping the child's would loosen the child.
        while anchor.id in reserved or anchors.setdefault(anchor.id, anchor) != anchor:
            new_id = f"{anchor.id[:180]}.{digest_of(anchor.model_dump())[:8]}"
            anchor = anchor.model_copy(update={"id": new_id})

    # A call must pass every gate, so the child's can only add to the parent's.
    gates = tuple(dict.fromkeys(parent.gates + child.gates))
    return child.model_copy(
        update={"axiomatic_anchors": tuple(anchors.values()), "plastic_commitments": commitments, "gates": gates}
    )
