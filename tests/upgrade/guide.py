"""Follows a section of the manual on a deployment, in the place of its operator, supervisor and installer."""

import re
import shlex
import subprocess
import tomllib

import httpx2

from tests.docs.manual import PAGES, blocks, commands
from tests.upgrade import release


def section(page, title):
    """Up to the next heading."""
    return re.search(rf"^#+ {title}\n(.*?)(?=^#+ |\Z)", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)[1]


class Operator:
    def __init__(self, deployment, released):
        self.deployment, self._released = deployment, released
        self.instead = {}
        """By command, what is done in its place the next time."""
        self._swaps = {"/mnt/shared/keelwatch": deployment.folder / "shared-data"}
        if deployment.is_cluster:
            deployment.env["KEELWATCH_DATA"] = str(deployment.folder / "shared-data")
            self._swaps |= {
                "kafka-1:9092,kafka-2:9092": deployment.kafka.address,
                "redis://:PASSWORD@redis:6379/0": deployment.redis.url,
                "https://keelwatch:PASSWORD@clickhouse:8443": deployment.clickhouse.url,
                "DATABASE keelwatch ": f"DATABASE {deployment.namespace} ",
                "keelwatch_back": f"{deployment.namespace}_back",
                "File('keelwatch": f"File('{deployment.namespace}",
            }

    def follow(self, page, title, after_each=lambda: None):
        steps = blocks(section(page, title))
        assert steps
        for block in steps:
            text = block.text
            for old, new in self._swaps.items():
                text = text.replace(old, str(new))
            if block.tag == "toml":
                self.deployment.env |= {f"KEELWATCH_{k.upper()}": value for k, value in tomllib.loads(text).items()}
                continue
            assert block.tag == "sh"
            for command in commands(text):
                self._do(shlex.split(command, comments=True))
                after_each()
        assert not self.instead, "the page no longer has these commands"

    def _do(self, words):
        deployment = self.deployment
        match words:
            case _ if stand_in := self.instead.pop(" ".join(words), None):
                stand_in()
            case ["systemctl", "stop", *units]:
                self._stop(units)
            case ["systemctl", "start", *units]:
                assert sorted(units) == (
                    ["keelwatch-server", "keelwatch-worker"] if deployment.is_cluster else ["keelwatch"]
                )
                deployment.start()
            case ["pip", "install", source]:
                assert not any(process.running for process in deployment.processes)
                release.install({".[server]": None, "../keelwatch-0.1.0[server]": self._released}[source], deployment)
            case ["clickhouse-client", "--query", query]:
                answer = httpx2.post(deployment.clickhouse.url, content=query, trust_env=False, timeout=120)
                assert answer.is_success, answer.text
            case ["export", assignment]:
                deployment.env |= dict([assignment.split("=", 1)])
            case ["keelwatch", *arguments]:
                deployment.run(*arguments)
            case _:
                subprocess.run(words, cwd=deployment.folder, check=True)

    def _stop(self, units):
        deployment = self.deployment
        server = [deployment.server] if deployment.server else []
        processes = {"keelwatch": server, "keelwatch-server": server, "keelwatch-worker": deployment.workers}
        for unit in units:
            while processes[unit]:
                processes[unit].pop().stop()
