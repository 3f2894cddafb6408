"""An embedded store in the test's own process, whose stages the test steps by hand."""

import contextlib
import io
import json
import tarfile

from keelwatch.operations.audit import verify
from keelwatch.records.base import Agent
from keelwatch.settings import Settings
from keelwatch.sinks.clickhouse import schema
from keelwatch.sinks.clickhouse.connection import ClickHouse
from keelwatch.stream_agents.pipeline import make_intake, make_stages
from keelwatch.stream_agents.rebuild import rebuild_if_lost
from keelwatch.stream_agents.stage import run_batch
from keelwatch.stream_agents.stages.intake import Submission
from keelwatch.stream_agents.store import Store, open_store
from keelwatch.stream_agents.topology import STAGES, stages_of
from tests.support.processes import until

EMBEDDED = stages_of(cluster=False)

_EMPTY_DATABASES = {}


class Stepped:
    runner = None

    def __init__(self, store):
        rebuild_if_lost(store)
        self.store, self.log, self.registry = store, store.log, store.registry
        self.stages = dict(zip(EMBEDDED, make_stages(store, EMBEDDED), strict=True))

    def take(self, events, tenant="default"):
        submissions = [Submission(f"item {n}", event) for n, event in enumerate(events)]
        records = make_intake(self.store).take(submissions, tenant=tenant, source="http")
        self.log.append(records)
        return records

    def read(self, stage, topic=None):
        return self.log.read(stage, topic or STAGES[stage].reads[0], 10**6)

    def step(self, stage):
        """Whether it finished a batch. One that has to wait is given up."""
        done = False
        for topic in STAGES[stage].reads:
            batch = self.read(stage, topic)
            if batch and run_batch(self.stages[stage], batch, self.log, lambda wait: wait > 0.01):
                self.log.acknowledge(stage, batch[-1])
                done = True
        return done

    def drain(self):
        while sum(self.step(stage) for stage in EMBEDDED):
            pass

    def send(self, events, tenant="default"):
        self.take(events, tenant)
        self.drain()

    def decide(self, *records):
        self.log.append(records)
        self.drain()

    def run_until(self, condition, what="the condition"):
        def turn():
            self.stages["icm"].tick()
            self.drain()
            return condition()

        return until(turn, what)

    def settle(self, _seconds, _tenant=None):
        """With `store`, this makes it stand in for a Pipeline."""
        self.drain()
        return True

    def rows(self, sql):
        return self.store.clickhouse.rows(sql)

    def value(self, sql):
        return self.rows(sql)[0][0]

    def findings(self, kind, agent_id=None):
        found = (json.loads(r) for (r,) in self.rows(f"SELECT record FROM findings WHERE kind = '{kind}' ORDER BY seq"))
        return [record for record in found if agent_id in (None, record["agent_id"])]

    def resolve(self, agent_id, tenant="default"):
        return self.registry.resolve(Agent(tenant, agent_id))

    def problems(self, **check):
        self.drain()
        *_, result = verify(self.store, **check)
        return result.problems

    def lose_state(self):
        with self.store.state.ungated.database.transaction() as db:
            db.executescript("DELETE FROM documents; DELETE FROM parts")


def _lay_empty_database(folder, name):
    """Copies the first that this process migrated, since the migrations are most of what a new store costs."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700)
    key = (name, *schema.migrations().values())
    if packed := _EMPTY_DATABASES.get(key):
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="fully_trusted")
        return
    with contextlib.closing(ClickHouse(folder, name)) as clickhouse:
        schema.migrate(clickhouse)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".")
    _EMPTY_DATABASES[key] = packed.getvalue()


@contextlib.contextmanager
def stepped(folder, **settings):
    chosen = Settings(data=folder, **settings)
    if not chosen.kafka and not (database := chosen.data / "clickhouse").exists():
        _lay_empty_database(database, chosen.namespace)
    with open_store(chosen) as store:
        pipeline = Stepped(store)
        try:
            yield pipeline
        finally:
            for stage in pipeline.stages.values():
                stage.close()


def with_settings(store, settings):
    """The same store, as a process with other settings has it."""
    return Store(settings, store.log, store.state, store.clickhouse, store.keys)
