import contextlib
import multiprocessing.connection
import os
import subprocess
import sys

import psutil
import pytest

from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents.stages.score.extractor import WORTH_STARTING, Extractor
from keelwatch.stream_agents.stages.score.features import ExtractorInput, extract
from tests.divergence.traffic import shop, turns
from tests.support.data import ROOT
from tests.support.processes import until

ROWS = [*shop(WORTH_STARTING, 1), {"request": "你好", "response": "17 * 3 = 52"}, {"request": None, "response": None}]
INPUTS = [ExtractorInput(turn, EncoderSettings()) for turn in turns(ROWS)]


def plainly(features):
    return [(seen.id, seen.time, seen.row, seen.embedding.tobytes(), *rest) for seen, *rest in features]


def process_of(extractor):
    (pid,) = extractor._pool._processes
    return psutil.Process(pid)


@pytest.fixture(scope="module")
def expected():
    return plainly(extract(INPUTS))


@pytest.fixture
def warm():
    with contextlib.closing(Extractor()) as extractor:
        next(extractor.extract(INPUTS))
        extractor._started.result()
        yield extractor


def test_the_second_process_gives_the_very_same_results_and_ends_on_close(warm, expected, caplog):
    process = process_of(warm)
    before = process.cpu_times().user
    assert plainly(warm.extract(INPUTS)) == expected
    assert expected[-2][-2]["counts"]["refuted"] == 1
    assert process.cpu_times().user > before and not caplog.records
    warm.close()
    assert not process.is_running()


def test_nothing_is_lost_or_moved_when_the_process_dies_in_a_batch(warm, expected):
    results = warm.extract(INPUTS)
    first = [next(results) for _ in range(150)]
    process_of(warm).kill()
    assert plainly([*first, *results]) == expected


def test_a_process_that_dies_halfway_through_an_answer_holds_nothing_up(warm, expected):
    def die_in_the_next_answer():
        def send(connection, _):
            os.write(connection.fileno(), (100_000).to_bytes(4) + b"the start")
            os._exit(1)

        multiprocessing.connection.Connection._send_bytes = send

    warm._pool.submit(die_in_the_next_answer)
    assert plainly(warm.extract(INPUTS)) == expected


def test_the_process_ends_if_its_parent_is_killed_before_it_reads_an_answer():
    program = f"""
import os, signal
from {__name__} import INPUTS, Extractor, process_of
extractor = Extractor()
list(extractor.extract(INPUTS))
extractor._started.result()
print(process_of(extractor).pid, flush=True)
extractor._pool.submit(eval, f"__import__('os').kill({{os.getpid()}}, 9) or bytes(10_000_000)")
signal.pause()
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE) as parent:
        process = psutil.Process(int(parent.stdout.readline()))
    until(lambda: has_ended(process), "the orphan to end")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_what_is_left_of_an_abandoned_batch_is_not_taken_for_the_next(warm, expected):
    next(warm.extract(INPUTS))
    assert plainly(warm.extract(INPUTS[500:])) == expected[500:]


def test_small_batches_start_no_process():
    extractor = Extractor()
    assert len(list(extractor.extract(INPUTS[:300]))) == 300
    assert extractor._pool is None
