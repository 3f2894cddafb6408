"""Schemathesis against the spec: no request makes the server fail, and each answer is one that the spec describes."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.tool_calls import tool_call
from tests.support.traffic import traffic

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_api_holds_to_its_spec(embedded):
    embedded.start().send([*traffic("0", 2), tool_call("0", "0", {}, agent="0", conversation="0")])
    # The server's own key, since Schemathesis would find the name of any other and revoke it.
    key = json.loads((embedded.folder / "keelwatch-data" / "live" / "server.json").read_text())["key"]
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{embedded.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {key}", "--checks", CHECKS, "--phases", "fuzzing"),
            *("--max-examples", "4", "--seed", "1", "--generation-database", "none", "--no-shrink"),
            *("--suppress-health-check", "all", "--no-color", "--request-timeout", "120"),
            # Each of these takes seconds.
            *("--exclude-path-regex", "^/v1/(erase|rebuild)$"),
        ],
        capture_output=True,
        text=True,
        cwd=embedded.folder,
        env=embedded.env,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert "Traceback" not in embedded.logs()
