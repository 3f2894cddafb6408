"""Does what a page of the manual says, block by block, in a folder of its own."""

import asyncio
import contextlib
import io
import json
import os
import re
import shlex
import subprocess
from urllib.parse import urlsplit

import yaml
from mcp import Client, StdioServerParameters

from keelwatch import Monitor, TheseusWrapper
from keelwatch.client.api import Api
from keelwatch.identity.catalog import Catalog
from keelwatch.settings import load_settings
from tests.docs.manual import PAGES, blocks, commands, shows_json, shows_text
from tests.docs.stand_ins import DIAGRAMS, NOT_RUN
from tests.support import node
from tests.support.deployments import ADMIN_KEY, healthy
from tests.support.processes import KEELWATCH, Process, until


class Reader:
    """The page's variables are those of this process, so that its Python and its commands share them."""

    def __init__(self, page, folder, world):
        self.page, self.folder, self.world = page, folder, world
        self.names = {"__name__": "__main__"}
        self.printed, self.values = "", []
        """What the page's blocks have printed, and the JSON that they and its scene have seen."""
        self.swaps, self.statuses, self.before = {}, {}, {}
        """By a piece of the page's text: what replaces it, its command's exit status, and what to call first."""
        self.stack = contextlib.ExitStack()
        self.api = None
        self.use(world.server.url, world.server.new_key(f"reader-of-{page}", "operate", tenant=page.lower()))

    def use(self, url, key):
        self.url, self.key = url, key
        self.api = self.stack.enter_context(contextlib.closing(Api(url, key)))
        os.environ.update(KEELWATCH_URL=url, KEELWATCH_API_KEY=key)

    def as_admin(self):
        """In the tenant `default`, which such pages share. Any other page has a tenant to itself."""
        self.use(self.url, ADMIN_KEY)

    def send(self, events):
        assert self.api.post("/v1/events", events)["rejected"] == []
        self.settle()

    def settle(self):
        for value in self.names.values():
            if isinstance(value, Monitor):
                assert value.flush(60)
        until(lambda: self.api.post("/v1/settle")["settled"], "the stages to catch up")

    def events(self, agent_id):
        """Oldest first, without the canaries and probes that a page's probe handler may have been asked by now."""
        self.settle()
        latest = self.api.get("/v1/interactions", agent_id=agent_id, last=1_000)
        return [event for event in reversed(latest) if event["purpose"] != "probe"]

    def saw(self, *texts):
        assert [text for text in texts if text not in self.printed] == [], self.printed

    def read(self):
        source = PAGES[self.page].read_text()
        assert [text for text in (*self.swaps, *self.statuses, *self.before) if text not in source] == []
        for block in blocks(source):
            try:
                assert block.tag in _TAGS, f"no test reads a block with the tag {block.tag!r}"
                _TAGS[block.tag](self, block.text)
            except BaseException as error:
                error.add_note(f"In the block at line {block.line} of {PAGES[self.page].name}:\n{block.text}")
                raise

    def close(self):
        for value in self.names.values():
            if isinstance(value, Monitor | TheseusWrapper):
                value.close()
        self.stack.close()

    def _local(self, text):
        for piece, prepare in self.before.items():
            if piece in text:
                prepare()
        for old, new in ({"http://127.0.0.1:8750": self.url} | self.swaps).items():
            text = text.replace(old, new() if old in text and callable(new) else str(new))
        return text

    def _note(self, output):
        self.printed += output if output.endswith("\n") else output + "\n"
        with contextlib.suppress(ValueError):
            self.values.append(json.loads(output))

    def python(self, text):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(self._local(text), f"a block of {self.page}", "exec"), self.names)
        self._note(output.getvalue())

    def js(self, text):
        """A program of its own, in the SDK's folder, where it finds the packages."""
        keelwatch = {"KEELWATCH_URL": self.url, "KEELWATCH_API_KEY": self.key}
        self._note(node.run("node", "--input-type=module", "--eval", self._local(text), **keelwatch).stdout)

    def sh(self, text):
        for command in commands(text):
            bare = re.sub(r"\s+#.*", "", command)
            if found := [(check, match) for form, check in NOT_RUN.items() if (match := re.fullmatch(form, bare))]:
                ((check, match),) = found
                check(self, *match.groups())
            elif re.match(r"keelwatch (serve|worker)\b", bare):
                self._start(shlex.split(self._local(bare).removesuffix("&"))[1:])
            else:
                status = next((status for piece, status in self.statuses.items() if piece in command), 0)
                self._run(self._local(command), status)

    def _run(self, command, status):
        """Variables that it sets are kept for the next."""
        kept = self.folder / ".variables"
        script = f"set -aeuo pipefail\ntrap 'env -0 > {shlex.quote(str(kept))}' EXIT\n{command}"
        done = subprocess.run(
            ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        variables = dict(each.split("=", 1) for each in kept.read_text().split("\0") if each)
        os.environ.update({name: value for name, value in variables.items() if name not in ("SHLVL", "_")})
        self._note(done.stdout)

    def _start(self, arguments):
        port = int(arguments[arguments.index("--port") + 1] if "--port" in arguments else os.environ["KEELWATCH_PORT"])
        process = Process([KEELWATCH, *arguments], self.folder / f"{arguments[0]}.log")
        self.stack.callback(process.kill)
        process.wait_for(lambda: healthy(port))

    def toml(self, text):
        with (self.folder / "keelwatch.toml").open("a") as file:
            file.write(self._local(text))
        if (settings := load_settings()).judge:
            os.environ["KEELWATCH_JUDGE__BASE_URL"] = f"{self.world.judge.url}/v1"
        catalog = Catalog(settings.identity)
        for agent in settings.agents:
            assert catalog.template(agent.template)
        urls = [receiver.reveal("url") for receiver in settings.receivers]
        urls += [agent.endpoint.base_url for agent in settings.agents if agent.endpoint]
        assert {urlsplit(url).hostname for url in urls} <= {"127.0.0.1"}, "the page's scene must give it a local URL"

    def yaml(self, text):
        (folder := self.folder / "identity").mkdir(exist_ok=True)
        if pack := re.match(r"# identity/(\w+)_probes\.yaml", text):
            (folder / f"{pack[1]}_probes.yaml").write_text(text)
            assert Catalog([folder]).probes(pack[1])
            return
        name = yaml.safe_load(text)["name"]
        (folder / f"{name}_kernel.yaml").write_text(self._local(text))
        assert Catalog([folder]).kernel(name).name == name

    def sql(self, text):
        assert self.world.server.sql(self._local(text)), "the query gives no row"

    def json(self, text):
        shown = json.loads(self._local(text))
        if "agent_id" in shown:
            self.send([shown])
        elif "mcpServers" in shown:
            self._note(json.dumps(asyncio.run(_tools_of(**shown["mcpServers"]["keelwatch"]))))
        else:
            assert any(shows_json(shown, value) for value in self.values), self.values

    def text(self, text):
        if not text.startswith(DIAGRAMS.get(self.page, ())):
            assert shows_text(self._local(text), self.printed), self.printed


_TAGS = {tag: getattr(Reader, tag) for tag in ("python", "js", "sh", "toml", "yaml", "sql", "json", "text")}


async def _tools_of(**entry):
    async with Client(StdioServerParameters(**entry)) as client:
        return [tool.name for tool in (await client.list_tools()).tools]
