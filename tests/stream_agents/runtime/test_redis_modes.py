"""Real Redis servers that cannot hold the live state."""

import pytest

from keelwatch.errors import ConfigError
from keelwatch.stream_agents.runtime.cluster.state import RedisState
from tests.support.processes import Process, free_port, listening
from tests.support.services import program

MODES = {
    "cluster mode": "--cluster-enabled yes --cluster-port {other}",
    "a Sentinel": "--sentinel",
    "a replica": "--replicaof 127.0.0.1 {other}",
}


@pytest.mark.cluster
@pytest.mark.parametrize(("mode", "database"), [*((mode, 0) for mode in MODES), ("cluster mode", 2)])
def test_it_is_refused_at_the_start(embedded, kafka, clickhouse, mode, database):
    port, folder = free_port(), embedded.folder
    (config := folder / "redis.conf").write_text(f"bind 127.0.0.1\nport {port}\n")
    command = [program("redis-server"), config, *MODES[mode].format(other=free_port()).split()]
    embedded.processes.append(server := Process(command, folder / "redis.log", cwd=folder))
    server.wait_for(lambda: listening(port))
    services = {
        "KEELWATCH_KAFKA": kafka.address,
        "KEELWATCH_CLICKHOUSE_URL": clickhouse.url,
        "KEELWATCH_REDIS_URL": f"redis://127.0.0.1:{port}/{database}",
        "KEELWATCH_NAMESPACE": "refused",
    }
    for role in ("serve", "worker"):
        assert mode in embedded.run(role, "--port", free_port(), status=2, **services).stderr


def test_so_is_a_url_of_sentinels():
    with pytest.raises(ConfigError, match="names a Sentinel"):
        RedisState("redis+sentinel://one:26379,two:26379/primary", "refused")
