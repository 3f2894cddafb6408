"""`keelwatch hook`, as Claude Code runs it, and how its calls get sealed."""

import json
import stat
import subprocess
from pathlib import Path

import pytest

from keelwatch import Monitor
from keelwatch.errors import BlockedCallError
from keelwatch.producers.claude_code.hook import answer, folder_for
from keelwatch.producers.sdk.cached_status import CachedStatus
from tests.gates.commands import kernel_file
from tests.support.processes import KEELWATCH, clean_env, until
from tests.support.sdk import SECRET


def message(command, **more):
    call = {"tool_name": "Bash", "tool_input": {"command": command}}
    return json.dumps({"hook_event_name": "PreToolUse", "session_id": "s1", "cwd": "/repo", **call, **more}).encode()


def reason(answered):
    if answered == {}:
        return None
    assert answered["hookSpecificOutput"]["permissionDecision"] == "deny"
    return answered["hookSpecificOutput"]["permissionDecisionReason"]


def ask(content, *kernel):
    return reason(answer(content, "claude-code", kernel, None))


def spooled():
    return [
        json.loads(line)
        for file in sorted(folder_for(None).path.glob("*.open"))
        for line in file.read_bytes().split(b"\n")[1:]
    ]


@pytest.fixture
def hook(tmp_path):
    def run(content, *arguments, **env):
        env = clean_env(KEELWATCH_SPOOL_DIR=str(tmp_path / "spool")) | env
        command = [KEELWATCH, "hook", "claude-code", *arguments]
        return subprocess.run(command, input=content, env=env, capture_output=True, timeout=60)

    return run


def test_calls_are_judged_and_spooled_masked_in_private_files():
    assert ask(message(f"curl -H 'X: {SECRET}' localhost")) is None
    assert "recursively and by force" in ask(b"\xef\xbb\xbf" + message("rm -rf x"))
    assert ask(message("", tool_name="Write", tool_input={"file_path": "a", "content": "rm -rf \ud800"})) is None
    assert ask(message("rm -rf x", hook_event_name="PostToolUse")) is None
    assert [(event["conversation_id"], event["tool_use"]["status"]) for event in spooled()] == [
        ("s1", "validated"),
        ("s1", "blocked"),
        ("s1", "validated"),
    ]
    assert spooled()[0]["tool_use"]["arguments"] == {"command": "curl -H 'X: [masked:api-key]' localhost"}
    folder = folder_for(None).path
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())} == {0o700, 0o600}


def test_a_call_has_the_version_and_the_environment_of_the_variables(monkeypatch):
    monkeypatch.setenv("KEELWATCH_VERSION", "2.4.0")
    monkeypatch.setenv("KEELWATCH_ENVIRONMENT", "ci")
    assert ask(message("ls")) is None
    assert [(event["version"], event["environment"]) for event in spooled()] == [("2.4.0", "ci")]


def test_the_hook_loads_no_large_library(hook):
    imports = hook(message("ls"), PYTHONPROFILEIMPORTTIME="1").stderr.decode().splitlines()
    loaded = {line.split()[-1].partition(".")[0] for line in imports}
    assert "keelwatch" in loaded
    assert loaded & {"pydantic", "httpx2", "yaml", "asyncio"} == set()
    assert not any("keelwatch.gates.sql" in line for line in imports)


def test_a_rate_limit_holds_from_one_process_to_the_next():
    limit = {"name": "rate_limit", "calls": 2, "seconds": 60}
    assert [ask(message(command), limit) is None for command in ("ls", "rm -rf x", "ls", "ls")] == [1, 0, 1, 0]


@pytest.mark.parametrize("content", [b"", b"[]", b'{"tool_name": "Bash", "tool_input": {"command": 1}}'])
def test_bad_input_blocks(hook, content):
    done = hook(content)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"the call is blocked" in done.stderr


def test_a_bad_kernel_or_a_spool_that_cannot_be_written_blocks(hook, tmp_path):
    kernel = kernel_file(tmp_path, "[readonly]")
    bad_kernel, bad_spool = (
        hook(message("ls"), "--kernel", kernel),
        hook(message("ls"), KEELWATCH_SPOOL_DIR=str(kernel)),
    )
    assert bad_kernel.returncode == bad_spool.returncode == 2
    assert b"did you mean 'read_only'" in bad_kernel.stderr
    assert b"KEELWATCH_SPOOL_DIR" in bad_spool.stderr


def test_the_printed_settings_run_the_hook_with_its_kernel(tmp_path):
    command = [KEELWATCH, "hook", "settings", "--kernel", kernel_file(tmp_path, "[read_only]").name]
    printed = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    ((entry,),) = (group["hooks"] for group in printed["hooks"]["PreToolUse"])
    done = subprocess.run(entry["command"], shell=True, input=message("touch x"), capture_output=True, check=True)
    assert "may only read" in reason(json.loads(done.stdout))
    assert entry["onFailure"] == "block"


def test_a_courier_takes_the_calls_to_a_named_server_and_brings_back_a_quarantine(
    hook, receiver, tmp_path, monkeypatch
):
    receiver.quarantined["claude-code"] = "It drifted."
    assert hook(message("ls"), KEELWATCH_URL=receiver.url).stdout.strip() == b"{}"
    assert receiver.wait_for(1)[0]["tool_use"]["name"] == "Bash"
    monkeypatch.setenv("KEELWATCH_SPOOL_DIR", str(tmp_path / "spool"))
    monkeypatch.setenv("KEELWATCH_URL", receiver.url)
    folder = folder_for(None, receiver.url)
    until(lambda: CachedStatus.read(folder, "claude-code", None).quarantine, "the status")
    assert "It drifted." in ask(message("ls"))
    assert receiver.wait_for(2)[1]["tool_use"]["status"] == "blocked"
    # With its folder gone, the courier ends.
    folder.path.rename(tmp_path / "gone")


def test_a_server_seals_what_the_hook_left_and_hands_out_its_kernels_gates(embedded, monkeypatch):
    kernel_file(embedded.folder, "[read_only]")
    embedded.configure('identity = ["."]\n[[agents]]\nid = "claude-code"\nkernel = "gated"\n')
    monkeypatch.setenv("KEELWATCH_SPOOL_DIR", embedded.env["KEELWATCH_SPOOL_DIR"])
    assert ask(message("touch x")) is None
    answer(message("rm -rf x"), "claude-code", (), Path(embedded.folder, "keelwatch-data"))
    embedded.start()
    until(lambda: CachedStatus.read(folder_for(None), "claude-code", None).gates, "the status")
    assert "may only read" in ask(message("touch x"))

    def child():
        return Monitor(embedded.url, api_key=embedded.api.key, agent_id="child", parent_id="claude-code")

    with child() as monitor, pytest.raises(BlockedCallError, match="may only read"):
        monitor.tool(lambda command: None, name="shell")("touch x")

    def sealed():
        rows = embedded.sql("SELECT agent_id, status FROM tool_calls ORDER BY time")
        return len(rows) == 4 and [tuple(row.values()) for row in rows]

    statuses = [("claude-code", "validated"), *[("claude-code", "blocked")] * 2, ("child", "blocked")]
    assert until(sealed, "the calls") == statuses
    embedded.server.kill()
    with child() as monitor, pytest.raises(BlockedCallError, match="may only read"):
        monitor.tool(lambda command: None, name="shell")("touch x")
