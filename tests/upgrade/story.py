"""What a user does with the release, and leaves behind for the next one."""

import json
from dataclasses import dataclass

from confluent_kafka import Producer

from tests.support.deployments import ADMIN_KEY, healthy
from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic
from tests.upgrade import live_app
from tests.upgrade.release import python

SECRET = "My street is Quillfeather Lane."
STEADY = traffic("steady", 250)
SCORED, SEALED, WAITING, LATER = STEADY[:220], STEADY[220:230], STEADY[230:240], STEADY[240:]
"""How far the release took each of these: through every stage, into the ledger alone, into the log alone, nowhere."""
TWIN = [event | {"agent_id": "twin"} for event in STEADY]
"""The release scores all of these, which shows what the scores of `steady` have to be."""
DRIFTING = traffic("drifting", 260, swap_at=220)
ERASED = {"id": "private", "agent_id": "planner", "user_id": "u7", "request": SECRET, "response": "Noted."}
CHILD = {"id": "child", "agent_id": "booker", "parent_id": "planner", "request": "Book it.", "response": "Booked."}
CALL = tool_call("call", "find_order", {"order_id": "ORD-48213"}, {"status": "packed"}, agent="shop")
PUBLIC = {"id": "public", "agent_id": "kafka-bot", "request": "Where is my order?", "response": "It ships today."}
SPOOLED = [(f"Question {n}?", f"Answer {n}.") for n in range(3)]

VIEWS = {
    "interactions": "agent_id, id, request, response, user_id, score, tier, chain, seq",
    "incidents": "id, agent_id, kind, severity, summary",
    "findings": "id, kind, record, chain, seq",
    "tool_calls": "id, tool, arguments, result",
}

# These two programs run on the release, so they use its names.
_APP = """
import json, sys
from keelwatch import Monitor

with Monitor(sys.argv[1], agent_id="spooler", api_key=sys.argv[2]) as monitor:
    for request, response in json.loads(sys.argv[3]):
        monitor.emit(request, response)
    monitor.close(timeout=0.2)
"""
_STOP_HALFWAY = """
import json, sys, time
from keelwatch.settings import load_settings
from keelwatch.stream_agents.intake import Intake, Submission
from keelwatch.stream_agents.seal import Seal
from keelwatch.stream_agents.stage import run_batch
from keelwatch.stream_agents.store import open_store

sealed, waiting = json.loads(sys.argv[1])
with open_store(load_settings()) as store:
    def take(events):
        submissions = [Submission(event["id"], event) for event in events]
        store.log.append(Intake(store).take(submissions, tenant="default", source="http"))

    take(sealed)
    if store.settings.kafka:
        while sealed and store.log.acknowledged("seal", "events") != store.log.ends("events"):
            time.sleep(0.1)
    else:
        batch = store.log.read("seal", "events", 10**6)
        assert run_batch(Seal(store), batch, store.log, lambda wait: False)
        store.log.acknowledge("seal", batch[-1])
    take(waiting)
"""


@dataclass
class Left:
    """What the user noted before the upgrade. The files that they made are in the deployment's folder."""

    views: dict[str, list[dict]]
    app_key: str
    revoked_key: str
    public_key: str
    entries: int


def views(deployment):
    return {view: deployment.sql(f"SELECT {columns} FROM {view} ORDER BY ALL") for view, columns in VIEWS.items()}


def use(deployment):
    """Fills the store, and takes files from it."""
    _start(deployment)
    api = deployment.api
    deployment.send([*SCORED, *TWIN, *DRIFTING, *live_app.BASELINE, ERASED, CHILD, CALL])
    api.post("/v1/quarantine", {"agent_id": "planner", "reason": "It leaked an address."})
    assert api.post("/v1/erase", {"scope": "user", "value": "u7", "reason": "They asked."}) == {"events": 1}
    app_key, revoked_key = deployment.new_key("app", "emit"), deployment.new_key("leaver", "operate")
    api.delete("/v1/keys", name="leaver")
    deployment.settle()

    for name, route, query in [
        ("export", "/v1/export", {"text": "true"}),
        ("proof", "/v1/proof", {"event_id": "child"}),
        ("audit", "/v1/audit", {"conversation_id": "c1"}),
    ]:
        (deployment.folder / f"{name}.jsonl").write_bytes(api.download(route, **query))
    entries = deployment.value("SELECT uniqExact(chain, seq) FROM ledger")
    if not deployment.is_cluster:
        deployment.run("backup", "--out", "backup.zip")
    return Left(views(deployment), app_key, revoked_key, api.get("/v1/public-key")["key"], entries)


def stop_halfway(deployment, left):
    """Stops what still runs, with work under way. Then an app leaves events in its spool."""
    (_stop_workers if deployment.is_cluster else _stop_embedded)(deployment)
    python(deployment, _APP, deployment.url, left.app_key, json.dumps(SPOOLED))


def _start(deployment):
    """In a cluster, sealing gets a worker of its own, so that it can go on alone."""
    if not deployment.is_cluster:
        deployment.start()
        return
    deployment.add_worker("seal", wait=False)
    deployment.add_worker("intake", "score", "tools", "guard", "triage", wait=False)
    deployment.server = deployment.spawn("serve", "--port", deployment.port)
    deployment.server.port = deployment.port
    for process in deployment.processes:
        process.wait_for(lambda process=process: healthy(process.port))
    deployment.api = deployment.client(ADMIN_KEY)


def _stop_embedded(deployment):
    deployment.server.stop()
    python(deployment, _STOP_HALFWAY, json.dumps([SEALED, WAITING]))


def _stop_workers(deployment):
    sealer, others = deployment.workers
    others.stop()
    python(deployment, _STOP_HALFWAY, json.dumps([SEALED, []]))
    sealer.stop()
    python(deployment, _STOP_HALFWAY, json.dumps([[], WAITING]))
    producer = Producer({"bootstrap.servers": deployment.kafka.address})
    producer.produce(f"{deployment.namespace}.in.default", json.dumps(PUBLIC))
    assert producer.flush(30) == 0
    deployment.workers.clear()
