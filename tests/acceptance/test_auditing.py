"""What an auditor and an administrator do, from the command line."""

import contextlib
import json
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from keelwatch.provenance.notes import Checkpoint, PublicKey
from keelwatch.sinks.clickhouse.connection import ClickHouse
from tests.support.deployments import Deployment, write_events
from tests.support.processes import until
from tests.support.traffic import traffic


def tamper(deployment, sql):
    with contextlib.closing(ClickHouse(deployment.folder / "keelwatch-data" / "clickhouse", "keelwatch")) as clickhouse:
        clickhouse.command(f"{sql} SETTINGS mutations_sync = 2")


def test_an_auditor_needs_only_the_first_public_key_and_a_checkpoint_they_kept(deployment):
    folder, events = deployment.folder, traffic("a", 320, swap_at=280)
    deployment.start().send(events[:100])
    key = deployment.api.get("/v1/public-key")["key"]
    (folder / "kept.txt").write_text(deployment.run("checkpoints").stdout)
    assert deployment.run("keys", "rotate").stdout.strip() != key
    deployment.send([event | {"user_id": f"u{n % 4}"} for n, event in enumerate(events[100:])])
    assert deployment.run("erase", "--user", "u1").stdout == "Erased the text of 55 events.\n"

    deployment.run("export", "--out", "ledger.jsonl", "--text")
    result = deployment.json("verify", "ledger.jsonl", "--key", key, "--checkpoint", "kept.txt")
    assert result["entries"] == deployment.value("SELECT uniqExact(chain, seq) FROM ledger")
    entries = [line for line in map(json.loads, (folder / "ledger.jsonl").open()) if line["type"] == "entry"]
    assert sum("text" in entry and '"interaction"' in entry["record"] for entry in entries) == 320 - 55
    assert stat.S_IMODE((folder / "ledger.jsonl").stat().st_mode) == 0o600

    raised_by = deployment.value("SELECT event_id FROM alerts")
    proof = deployment.run("prove", raised_by).stdout
    (folder / "proof.jsonl").write_text(proof)
    proven = deployment.json("verify", "proof.jsonl", "--key", key)["proven"]
    assert sorted(record["kind"] for record in proven) == ["alert", "interaction", "release", "score"]
    assert len(proof) < 12_000
    (folder / "proof.jsonl").write_text(proof.replace("l3_icm", "ok"))
    assert "is not in the signed tree" in deployment.run("verify", "proof.jsonl", "--key", key, status=1).stdout

    deployment.api.post("/v1/quarantine", {"agent_id": "a", "reason": "To be rebuilt."})
    assert deployment.run("rebuild").stdout == "Rebuilt the live state of 1 agent.\n"
    assert deployment.api.post("/v1/status", [{"agent_id": "a"}])[0]["quarantine"]["reason"] == "To be rebuilt."
    assert deployment.json("verify", "--checkpoint", "ledger.jsonl")["ok"]


def test_verify_fails_once_a_row_is_changed_or_removed_and_the_server_raises_an_alert(embedded):
    embedded.run("replay", write_events(embedded.folder / "traffic.jsonl", traffic("a", 20)))
    tamper(embedded, "ALTER TABLE keelwatch.ledger UPDATE record = concat(record, ' ') WHERE seq = 5")
    assert "entry 5 was changed" in embedded.run("verify", status=1).stdout
    tamper(embedded, "ALTER TABLE keelwatch.ledger DELETE WHERE seq = 5")
    assert "entry 5 is missing" in embedded.run("verify", status=1).stdout
    embedded.env["KEELWATCH_VERIFY_EVERY"] = "0.2"
    embedded.start()
    (alert,) = until(lambda: embedded.api.get("/v1/report")["fleet"], "the alert")
    assert alert["kind"] == "ledger_broken" and "entry 5 is missing" in alert["summary"]
    assert "does not verify" in embedded.run("export", "--out", "ledger.jsonl", status=1).stderr
    assert not (embedded.folder / "ledger.jsonl").exists()


def test_checkpoints_reach_a_webhook_that_fails_at_first(embedded):
    received = []

    class Witness(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(503 if len(received) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Witness) as witness:
        threading.Thread(target=witness.serve_forever, daemon=True).start()
        embedded.env["KEELWATCH_CHECKPOINT_WEBHOOK"] = f"http://127.0.0.1:{witness.server_port}/a-secret-path"
        embedded.start().send(traffic("a", 7))
        until(lambda: {Checkpoint.parse(note).size for note in received[1:]} == {7, 10}, "both chains' checkpoints")
        witness.shutdown()
    assert all(map(PublicKey.parse(embedded.api.get("/v1/public-key")["key"]).signed, received))
    assert "a-secret-path" not in embedded.logs()


def test_a_backup_of_a_served_store_goes_on_where_it_was_and_never_contradicts_the_original(embedded, tmp_path_factory):
    events, backup = traffic("a", 330, swap_at=290), embedded.folder / "backup.zip"
    embedded.start().send(events[:250])
    embedded.api.post("/v1/quarantine", {"agent_id": "a", "reason": "Before the backup."})
    embedded.run("backup", "--out", backup)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "on the store's machine" in embedded.run("backup", "--out", backup, "--url", embedded.url, status=2).stderr
    embedded.send(events[250:])
    assert "holds a store already" in embedded.run("restore", backup, status=2).stderr

    with Deployment(tmp_path_factory.mktemp("restored")) as restored:
        (cut := restored.folder / "cut.zip").write_bytes(backup.read_bytes()[:-5_000])
        assert "is not a whole backup" in restored.run("restore", cut, status=2).stderr
        restored.run("restore", backup)
        restored.start().send(events[200:])
        scores = "SELECT id, request, score, tier FROM interactions ORDER BY id"
        assert restored.sql(scores) == embedded.sql(scores)
        assert restored.api.post("/v1/status", [{"agent_id": "a"}])[0]["quarantine"]["reason"] == "Before the backup."
        entries = "SELECT chain, seq, hash FROM ledger"
        ours, theirs = (
            {(e["chain"], e["seq"]): e["hash"] for e in store.sql(entries)} for store in (restored, embedded)
        )
        assert all(theirs[place] == ours[place] for place in ours.keys() & theirs.keys())
        assert len(restored.findings("restoration", "")) == 1
        assert restored.problems() == []
