"""An erasure in one process of a cluster reaches the memory of the others."""

from keelwatch.hijack import trail
from keelwatch.stream_agents.state import erasure_mark
from tests.support.processes import until
from tests.support.stores import stepped


def test_a_process_that_reads_no_erasure_forgets_the_results_that_it_has_traced(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure_mark, "LOOK_EVERY", 0.01)
    with stepped(tmp_path) as pipeline:
        pipeline.store.erasures.renew()
        trail._read_result("What another process read before the erasure.")
        assert trail._read_result._kept
        with erasure_mark.ErasureMark(pipeline.store.state).followed():
            until(lambda: not trail._read_result._kept, "the cache to be empty")
