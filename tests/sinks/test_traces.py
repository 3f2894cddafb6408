"""Users' text is nowhere but in the tables: not in a server's logs, nor in a file that a crash would leave."""

import subprocess
import sys
import tempfile
from xml.etree import ElementTree

import pytest

from keelwatch.drafts import drafted
from keelwatch.queries.user_sql import run_query
from keelwatch.stream_agents.store import SCRATCH
from tests.support.data import ROOT
from tests.support.query_logs import LOGS, logging_engine
from tests.support.services import COMPOSE
from tests.support.stores import stepped
from tests.support.traffic import traffic

MARK = "Zelda Quixote"


def test_no_value_of_ours_reaches_the_query_logs(tmp_path):
    with logging_engine(tmp_path) as (other, clickhouse):
        clickhouse.command("CREATE TABLE t (user String, rest String) ENGINE = MergeTree ORDER BY rest")
        clickhouse.insert("t", ["user"], [(MARK,)])
        assert clickhouse.rows("SELECT count() FROM t WHERE user = {user:String}", user=MARK) == [(1,)]
        assert MARK.encode() in run_query(clickhouse, f"SELECT * FROM t WHERE user = '{MARK}'")
        other.query("SELECT 'by another client'")
        other.query("SYSTEM FLUSH LOGS")
        logged = "".join(str(other.query(f"SELECT * FROM system.{name}")) for name in LOGS)
    assert "by another client" in logged and MARK not in logged


def test_compose_gives_clickhouse_a_config_without_those_logs():
    (mounted,) = (volume.split(":")[0] for volume in COMPOSE["clickhouse"]["volumes"] if "/config.d/" in volume)
    config = ElementTree.parse(ROOT / mounted).getroot()
    assert {part.tag for part in config if part.get("remove")} >= set(LOGS)
    assert config.findtext("logger/level") == "warning"


def test_a_store_works_without_the_systems_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with stepped(tmp_path / "store") as pipeline:
        pipeline.send(traffic("bot", 5))
        assert pipeline.value("SELECT count(request) FROM interactions") == 5
        with (tmp_path / "dump").open("w+b") as file:
            pipeline.store.clickhouse.dump("texts", file)
            file.seek(0)
            pipeline.store.clickhouse.load("texts", file)


def test_what_a_crash_left_in_the_store_is_gone_when_it_opens(tmp_path):
    with stepped(tmp_path) as pipeline:
        pipeline.send(traffic("bot", 5))
        folder = pipeline.value("SELECT data_paths[1] FROM system.tables WHERE name = 'texts'")
    engine = tmp_path / "clickhouse"
    parts = [engine / folder / f"{work}_202601_9_9_0" for work in ("tmp_insert", "tmp_merge", "tmp_mut", "delete_tmp")]
    left = [each / "data.bin" for each in (tmp_path / SCRATCH / "backup", engine / "tmp", *parts)]
    for file in left:
        file.parent.mkdir(exist_ok=True)
        file.write_text(MARK)
    with stepped(tmp_path) as pipeline:
        assert [file for file in left if file.exists()] == []
        assert pipeline.value("SELECT count(request) FROM interactions") == 5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can give a name to a file that had none")
def test_a_crash_leaves_no_draft(tmp_path):
    crash = "with drafted(Path('out')) as file: file.write(bytes(10**6)); os._exit(9)"
    program = f"import os\nfrom pathlib import Path\nfrom keelwatch.drafts import drafted\n{crash}"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 9
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("nameless", [True, False])
def test_a_draft_replaces_its_file_whole_and_private_or_not_at_all(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr("os.O_TMPFILE", raising=False)
    (out := tmp_path / "out").write_text("old")
    with pytest.raises(ZeroDivisionError), drafted(out) as file:
        file.write(b"%d" % (1 / 0))
    assert ([*tmp_path.iterdir()], out.read_text()) == ([out], "old")
    with drafted(out) as file:
        file.write(b"new")
    assert ([*tmp_path.iterdir()], out.read_text(), out.stat().st_mode & 0o777) == ([out], "new", 0o600)
