import shutil
from datetime import timedelta

from keelwatch.records.base import Agent
from keelwatch.records.releases import ReleaseApproval
from tests.support.apps import FIRST, App
from tests.support.stores import stepped


def test_a_waiting_approval_survives_a_recovery_in_a_new_log(tmp_path):
    app = App("moved", every=timedelta(minutes=5), days_ago=2)
    with stepped(tmp_path / "first") as first:
        first.send(app.events(210))
    # A copy of a store begins new chains, and here the approval is all that the agent has in one.
    with stepped(shutil.copytree(tmp_path / "first", tmp_path / "copy", symlinks=True)) as copy:
        copy.decide(ReleaseApproval.now(Agent("default", "moved"), operator="o", reason="r", scope="next"))
    shutil.rmtree(tmp_path / "copy" / "live")
    with stepped(tmp_path / "copy") as recovered:
        recovered.send(app.events(1, FIRST.but(model="atlas-3")))
        assert recovered.rows("SELECT status FROM releases ORDER BY number") == [("initial",), ("approved",)]
