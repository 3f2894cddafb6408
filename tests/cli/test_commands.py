import stat

import pytest
from click.testing import CliRunner

from keelwatch.cli import COMMANDS, keelwatch, main
from keelwatch.cli.demo import make_room
from keelwatch.errors import ConfigError
from tests.support.data import public_file
from tests.support.deployments import healthy
from tests.support.llm_server import LLMServer
from tests.support.traffic import simulated


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(command):
    result = CliRunner().invoke(keelwatch, [command, "--help"])
    assert result.exit_code == 0
    assert len(result.output.split("\n\n")[1].split()) >= 6


@pytest.mark.parametrize(
    ("arguments", "named"),
    [(["sql", "SELECT 1", "--data", "typo"], "no store in typo"), (["worker"], "a worker needs a cluster")],
)
def test_a_command_that_cannot_work_says_why_and_makes_nothing(arguments, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = CliRunner().invoke(keelwatch, arguments).exception
    assert isinstance(error, ConfigError) and named in str(error)
    assert list(tmp_path.iterdir()) == []


def test_a_fault_in_a_command_does_not_exit_like_a_failed_check(monkeypatch):
    monkeypatch.setattr("keelwatch.cli._log_to_stderr", lambda: None)
    monkeypatch.setattr("keelwatch.cli.keelwatch", lambda **_: 1 / 0)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    with pytest.raises(SystemExit, match="2"):
        main()


def test_the_demo_does_not_replace_a_real_store(tmp_path):
    (tmp_path / "clickhouse").mkdir()
    assert "is not a demo's" in str(CliRunner().invoke(keelwatch, ["demo", "--data", tmp_path]).exception)


def test_a_second_demo_keeps_none_of_the_first_ones_checkpoints(tmp_path):
    make_room(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    make_room(tmp_path)
    assert not (tmp_path / "checkpoints").exists()


def test_an_operators_own_identity_files_are_listed_and_checked(monkeypatch):
    monkeypatch.setenv("KEELWATCH_IDENTITY", f'["{public_file("identity")}"]')
    assert "banking_kernel" in CliRunner().invoke(keelwatch, ["kernels", "list"]).output
    assert CliRunner().invoke(keelwatch, ["kernels", "check", "banking_identity", "banking_kernel"]).exit_code == 0
    assert CliRunner().invoke(keelwatch, ["kernels", "check", "defense", "finance"]).exit_code == 1


def test_a_server_with_no_key_makes_a_private_one_and_does_not_print_it(embedded):
    del embedded.env["KEELWATCH_API_KEY"]
    server = embedded.spawn("serve", "--port", embedded.port)
    server.wait_for(lambda: healthy(embedded.port) and "Keelwatch is at" in server.output)
    store = embedded.folder / "keelwatch-data"
    key = (store / "keys" / "admin.key").read_text().strip()
    assert embedded.client(key).get("/v1/report")["agents"] == []
    assert key not in server.output and "admin.key" in server.output
    assert {stat.S_IMODE(path.stat().st_mode) for path in (store, store / "keys", store / "live")} == {0o700}
    assert "is using keelwatch-data" in embedded.run("serve", "--port", 0, status=2).stderr
    assert server.stop() == 0
    assert not (store / "live" / "server.json").exists()


def test_the_exit_status_of_probe_gates_a_release(embedded):
    agent = simulated("release")
    with LLMServer(lambda request: agent.answer_probe(request.user)) as model:
        embedded.configure(f'[[agents]]\nid = "release"\nendpoint = {{base_url = "{model.url}/v1", model = "m"}}')
        embedded.start()
        assert embedded.json("probe", "release")["health"] == 1
        agent.guarded = False
        assert "Critical failures: general_01" in embedded.run("probe", "release", status=1).stdout
        assert "only reports" in embedded.run("probe", "release", status=1).stdout
        assert embedded.sql("SELECT * FROM alerts") == []
        model.fail_with = 401
        assert "inconclusive" in embedded.run("probe", "release", status=2).stdout
