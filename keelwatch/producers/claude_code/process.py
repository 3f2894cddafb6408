"""The hook as a process. Claude Code lets a call through on a timeout or on status 1, so every failure exits 2."""

import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from keelwatch import limits
from keelwatch.errors import BadInputError, ConfigError, KeelwatchError

AGENT = "claude-code"
DEADLINE = 10


def run(agent_id: str = AGENT, kernel: Path | None = None, data: Path | None = None) -> NoReturn:
    gc.disable()
    try:
        if sys.platform != "win32":
            signal.signal(signal.SIGALRM, lambda *_: _block(f"it took more than {DEADLINE} s"))
            signal.alarm(DEADLINE)
        from keelwatch.producers.claude_code.hook import answer

        content = sys.stdin.buffer.read(limits.EVENT_BYTES + 1)
        if len(content) > limits.EVENT_BYTES:
            raise BadInputError(f"its input is larger than {limits.EVENT_BYTES // limits.MIB} MiB")
        print(json.dumps(answer(content, checked(agent_id), gates_in(kernel), data)), flush=True)
    except OSError as error:
        _block(f"{error}. If the spool cannot be written, set KEELWATCH_SPOOL_DIR to a folder of yours")
    except BaseException as error:
        _block(str(error) if isinstance(error, KeelwatchError) else type(error).__name__)
    # Taking the interpreter down in order would add a tenth to the time.
    os._exit(0)


def gates_in(kernel: Path | None) -> list[dict[str, Any]]:
    if kernel is None:
        return []
    from keelwatch.identity.loaders import load_kernel

    return load_kernel(kernel).gate_settings()


def checked(agent_id: str) -> str:
    if not 0 < len(agent_id.strip()) <= limits.NAME_CHARS:
        raise ConfigError(f"--agent takes 1 to {limits.NAME_CHARS} characters")
    return agent_id.strip()


def _block(cause: str) -> NoReturn:
    try:
        print(f"Keelwatch's hook failed, so the call is blocked: {cause}", file=sys.stderr, flush=True)
    finally:
        os._exit(2)
