"""docker-compose.yml, as far as it can be tried with no Docker engine."""

import json
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from keelwatch.client.api import Api
from tests.support.data import ROOT
from tests.support.processes import KEELWATCH, Process, clean_env, free_port, until
from tests.support.services import PASSWORD, program
from tests.support.traffic import traffic


def compose(env_file):
    command = [program("docker-compose"), "--env-file", env_file, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=clean_env())


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    env_file = tmp_path_factory.mktemp("compose") / ".env"
    subprocess.run(["sh", ROOT / "infra" / "make-env.sh", env_file], check=True)
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600
    done = compose(env_file)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"], dict(line.split("=") for line in env_file.read_text().split())


def test_it_has_no_default_password(tmp_path, configured):
    (tmp_path / ".env").touch()
    assert "make-env.sh" in compose(tmp_path / ".env").stderr
    _, secrets = configured
    assert len(set(secrets.values())) == 3 and {len(secret) for secret in secrets.values()} == {48}


def test_every_service_has_a_health_check_and_a_volume_and_only_the_api_is_published_on_loopback(configured):
    services, _ = configured
    for service in services.values():
        assert service["healthcheck"]["test"] and any(mount["type"] == "volume" for mount in service["volumes"])
    assert [(name, port["host_ip"]) for name, s in services.items() for port in s.get("ports", ())] == [
        ("api", "127.0.0.1")
    ]


@pytest.mark.cluster
def test_its_commands_settings_and_health_checks_work_as_plain_processes(
    configured, kafka, redis, clickhouse, tmp_path
):
    """Only addresses and paths differ. Kafka and Redis run with the file's settings in every cluster test."""
    (services, secrets), processes, ports = configured, [], {"api": free_port(), "worker": free_port()}
    here = {
        "kafka:9092": kafka.address,
        f"redis://:{secrets['REDIS_PASSWORD']}@redis:6379/0": redis.url,
        f"http://keelwatch:{secrets['CLICKHOUSE_PASSWORD']}@clickhouse:8123": clickhouse.url,
        "/var/lib/keelwatch": str(tmp_path / "shared"),
        "/etc/keelwatch/keelwatch.toml": str(ROOT / "infra" / "config" / "keelwatch.toml"),
        "0.0.0.0": "127.0.0.1",
        "keelwatch": KEELWATCH,
        "python": sys.executable,
    }

    def local(name, words):
        return [here.get(word, word).replace("8750", str(ports[name])) for word in words]

    try:
        for name in ports:
            settings = {k: here.get(v, v) for k, v in services[name]["environment"].items() if k != "HF_HOME"}
            command = local(name, services[name]["command"])
            processes.append(Process(command, tmp_path / f"{name}.log", env=clean_env(**settings), cwd=tmp_path))
        for name, process in zip(ports, processes, strict=True):
            check = local(name, services[name]["healthcheck"]["test"][1:])
            process.wait_for(lambda check=check: subprocess.run(check, capture_output=True).returncode == 0)
        api = Api(f"http://127.0.0.1:{ports['api']}", secrets["KEELWATCH_API_KEY"])
        api.post("/v1/events", traffic("composed", 3))
        until(lambda: api.get("/v1/score", agent_id="composed", event_id="e2"), "a score")
    finally:
        for process in processes:
            process.kill()
    cli = shlex.join([str(Path(program("redis-server")).with_name("redis-cli")), "-p", str(redis.port)])
    check = services["redis"]["healthcheck"]["test"][1].replace("redis-cli", cli)
    assert subprocess.run(check, shell=True, env=clean_env(REDISCLI_AUTH=PASSWORD)).returncode == 0
    assert subprocess.run(check, shell=True, env=clean_env()).returncode == 1
