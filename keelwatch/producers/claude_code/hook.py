"""Gates one tool call of Claude Code, and spools it. Each call is a new process, so this loads little."""

import json
import os
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keelwatch import limits
from keelwatch.errors import BadInputError, BlockedCallError, CriticalDivergenceError
from keelwatch.gates.base import GateResult, ToolCall
from keelwatch.gates.builtin import BuiltIn, GateConfig
from keelwatch.gates.running import run_gates
from keelwatch.producers.sdk.cached_status import CachedStatus
from keelwatch.producers.sdk.encoded import Encoded, compact
from keelwatch.producers.sdk.folder import Folder, digest
from keelwatch.producers.sdk.snapshot import snapshot
from keelwatch.producers.sdk.spool import SPOOL_BYTES, Spool
from keelwatch.records.masking import Masker
from keelwatch.records.plain import new_event_id, parse_json, plain, plain_text
from keelwatch.scope import Labels

if TYPE_CHECKING:
    from keelwatch.hijack.trail import Origin

EVENT = "PreToolUse"
FORWARDER_LOCK = "courier.lock"  # Stored spools have it under this name.

_LOCK_TIMEOUT = 2.0


def destination(data: Path | None) -> tuple[str, str]:
    """The URL and key of the server that takes the calls. Both are empty if `keelwatch serve` is to collect them."""
    url = "" if data else os.environ.get("KEELWATCH_URL", "").strip().rstrip("/")
    return url, os.environ.get("KEELWATCH_API_KEY", "").strip() if url else ""


def folder_for(data: Path | None, url: str = "", key: str = "") -> Folder:
    return Folder(data and data / "spool", "hook", url, key)


def answer(content: bytes, agent_id: str, kernel: Sequence[GateConfig], data: Path | None) -> dict[str, Any]:
    """What to print. To allow is to say nothing, since "allow" would skip the user's own prompt."""
    message = parse_json(content)
    if not isinstance(message, dict):
        raise BadInputError("the hook's input must be a JSON object")
    if message.get("hook_event_name", EVENT) != EVENT:
        return {}
    call, (url, key) = _call_in(message, agent_id), destination(data)
    folder = folder_for(data, url, key)
    results = _judged(call, kernel, folder)
    Spool(folder, SPOOL_BYTES).append([_event(call, message, results)])
    if url:
        _start_forwarder(folder)
    if (last := results[-1]).passed:
        return {}
    reason = f"Keelwatch: {BlockedCallError(call.tool, last.name, last.message)}"
    return {
        "hookSpecificOutput": {"hookEventName": EVENT, "permissionDecision": "deny", "permissionDecisionReason": reason}
    }


def _call_in(message: dict[str, Any], agent_id: str) -> ToolCall:
    tool, arguments = message.get("tool_name"), message.get("tool_input")
    if not (isinstance(tool, str) and tool.strip() and isinstance(arguments, dict)):
        raise BadInputError("the hook's input needs a tool_name and a tool_input")
    if tool == "Bash" and not isinstance(arguments.get("command"), str):
        raise BadInputError("a call of Bash needs a command, as text")
    conversation_id, cwd = _name(message.get("session_id")), str(message.get("cwd") or ".")
    origin = cache(partial(_origin, message, tool, arguments))
    return ToolCall(tool[: limits.NAME_CHARS], arguments, None, agent_id, conversation_id, cwd, origin)


def _origin(message: dict[str, Any], tool: str, arguments: object) -> "Origin | None":
    from keelwatch.producers.claude_code.transcript import origin_in_transcript

    return origin_in_transcript(message, tool, arguments)


def _judged(call: ToolCall, kernel: Sequence[GateConfig], folder: Folder) -> list[GateResult]:
    agent_id = str(call.agent_id)
    status = CachedStatus.read(folder, agent_id, None)
    if quarantine := status.quarantine:
        error = CriticalDivergenceError(agent_id, quarantine["agent_id"], quarantine["reason"])
        return [GateResult("quarantine", False, str(error))]
    default = {"name": "destructive_commands"}
    texts = [*(json.dumps(settings, sort_keys=True) for settings in (default, *kernel)), *(status.gates or ())]
    gates = [
        BuiltIn(json.loads(text), partial(_take_turn, folder, f"{digest(agent_id, text)}.turns"))
        for text in dict.fromkeys(texts)
    ]
    covering = sorted((gate for gate in gates if gate.covers(call.tool)), key=lambda gate: gate.counts_calls)
    return run_gates(covering, call, "pre")


def _take_turn(folder: Folder, file: str, calls: int, seconds: float) -> bool:
    with folder.lock("turns.lock", _LOCK_TIMEOUT):
        now = time.time()
        taken = [moment for moment in json.loads(folder.read(file) or b"[]") if abs(now - moment) < seconds]
        if is_left := len(taken) < calls:
            folder.replace(file, json.dumps([*taken, now]).encode())
        return is_left


def _event(call: ToolCall, message: dict[str, Any], results: list[GateResult]) -> Encoded:
    use = {
        "name": call.tool,
        "arguments": snapshot(call.arguments)[0],
        "status": "validated" if results[-1].passed else "blocked",
        "gates": [result._asdict() | {"phase": "pre"} for result in results],
    }
    fields = {
        "id": new_event_id(),
        "time": datetime.now(UTC),
        "agent_id": call.agent_id,
        "conversation_id": call.conversation_id,
        **{name: label for name, label in Labels.from_variables()._asdict().items() if label},
        "tool_use": use,
        "metadata": {name: message[name] for name in ("cwd", "tool_use_id", "permission_mode") if name in message},
    }
    event = plain(fields, Masker.from_environment().mask)
    # The server stores the arguments twice, and escapes them again.
    if len(content := compact(event)) > limits.STORED_BYTES // 4:
        event["tool_use"]["arguments"] = plain_text(compact(event["tool_use"]["arguments"]).decode())
        content = compact(event)
    return Encoded(event["agent_id"], content)


def _name(value: object) -> str | None:
    return value[: limits.NAME_CHARS] if isinstance(value, str) else None


def _start_forwarder(folder: Folder) -> None:
    """Unless one is at work. It outlives the hook, and holds none of the pipes that Claude Code waits on."""
    try:
        with folder.lock(FORWARDER_LOCK, 0):
            pass
    except TimeoutError:
        return
    import subprocess

    # -P keeps a package in the agent's project from standing in for ours.
    command = [sys.executable, "-P", "-m", "keelwatch.producers.claude_code.forwarder"]
    nowhere = subprocess.DEVNULL
    subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
