"""Commands and servers that want one embedded store at the same time."""

import json
import socket

from keelwatch.server.discovery import address_file_in
from keelwatch.settings import Settings
from keelwatch.stream_agents.store import holding
from tests.support.deployments import ADMIN_KEY, healthy
from tests.support.processes import until
from tests.support.stores import stepped, with_settings


def succeeded(*commands):
    for command in commands:
        assert command.popen.wait(240) == 0, command.output
    return [command.output for command in commands]


def key_in(output):
    return next(word for word in output.split() if word.startswith("kw_"))


def test_commands_that_follow_serve_at_once_go_through_it_on_a_new_store_and_after_a_crash(embedded):
    server = embedded.spawn("serve", "--port", embedded.port)
    made, *_ = succeeded(
        embedded.spawn("keys", "create", "app", "--role", "read"),
        embedded.spawn("keys", "list"),
        embedded.spawn("keys", "list", "--url", embedded.url),
    )
    assert server.running and embedded.client(key_in(made)).get("/v1/report")["agents"] == []
    imported = embedded.run("keys", "list", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "keelwatch.client.api" in imported and "keelwatch.server.app" not in imported

    server.kill()
    server = embedded.spawn("serve", "--port", embedded.port)
    succeeded(embedded.spawn("keys", "revoke", "app"))
    assert [(key["name"], key["revoked"]) for key in embedded.client(ADMIN_KEY).get("/v1/keys")] == [
        ("admin", False),
        ("app", True),
    ]


def test_of_two_servers_that_wait_for_a_command_one_starts_and_the_other_is_refused(embedded):
    with holding(embedded.folder / "keelwatch-data"):
        servers = [embedded.spawn("serve", "--port", embedded.port) for _ in range(2)]
        for server in servers:
            server.wait_for(lambda server=server: "Waiting: another Keelwatch process" in server.output)
    until(lambda: not all(server.running for server in servers), "one to be refused")
    (refused,) = (server for server in servers if not server.running)
    assert refused.popen.returncode == 2 and f"serves it at {embedded.url}" in refused.output
    assert healthy(embedded.port)


def test_commands_take_turns_past_a_dead_servers_address_file(embedded):
    store = embedded.folder / "keelwatch-data"
    (store / "live").mkdir(parents=True)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address_file_in(store).write_text(
            json.dumps({"url": f"http://127.0.0.1:{reserved.getsockname()[1]}", "key": "k"})
        )
        with holding(store):
            commands = [embedded.spawn("keys", "create", name) for name in "ab"]
            for command in commands:
                command.wait_for(lambda command=command: "Waiting" in command.output)
        assert len({key_in(output) for output in succeeded(*commands)}) == 2


def test_a_server_makes_the_first_admin_key_though_a_command_came_first_and_promotes_no_key(tmp_path):
    with stepped(tmp_path) as pipeline:

        def keys_with(key):
            return with_settings(pipeline.store, Settings(data=tmp_path, api_key=key)).api_keys

        app = keys_with(None).create("app", "emit", "default", operator="someone")
        keys_with(app).ensure_admin_key(make_one=True)
        keys_with("a stray key").ensure_admin_key(make_one=False)
        assert [owner.role for owner in keys_with(None).owners()] == ["emit"]
        made = keys_with(None).ensure_admin_key(make_one=True)
        assert keys_with(None).owner_of(made.read_text()).role == "admin"
        assert keys_with(None).ensure_admin_key(make_one=True) is None
