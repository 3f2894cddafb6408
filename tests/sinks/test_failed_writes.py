"""A disk that fills in the middle of a write, after the engine has made sure of its room."""

import contextlib
import resource

import pytest

from keelwatch.errors import UnavailableError
from keelwatch.sinks.erasure import wait_until_gone
from tests.support.processes import until
from tests.support.stores import stepped
from tests.support.traffic import traffic


@contextlib.contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [0, 2_000])
@pytest.mark.parametrize("reopened", [False, True])
def test_neither_an_insert_nor_a_merge_that_was_cut_short_costs_a_row(tmp_path, size, reopened):
    with contextlib.ExitStack() as opened:
        pipeline = opened.enter_context(stepped(tmp_path))
        for name in "abc":
            pipeline.send(traffic(name, 100))
        clickhouse = pipeline.store.clickhouse
        with files_limited_to(size):
            with pytest.raises(UnavailableError):
                clickhouse.command("OPTIMIZE TABLE ledger FINAL" if size else "INSERT INTO texts SELECT * FROM texts")
            until(lambda: clickhouse.guard.damaged, "the failure to be seen")
            with pytest.raises(UnavailableError, match="is the disk full"):
                clickhouse.rows("SELECT 1")
            if reopened:
                opened.close()
        if reopened:
            pipeline = opened.enter_context(stepped(tmp_path))
        until(lambda: not pipeline.store.clickhouse.guard.damaged, "the tables to be loaded anew")
        pipeline.send(traffic("d", 100))
        assert pipeline.value("SELECT count(request) FROM interactions") == 400
        assert pipeline.problems() == []
        if not size and not reopened:
            damaged_texts = "SELECT count() FROM system.detached_parts WHERE table = 'texts'"
            assert pipeline.value(damaged_texts)
            wait_until_gone(pipeline.store.clickhouse)
            assert not pipeline.value(damaged_texts)
