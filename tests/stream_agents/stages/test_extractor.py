import contextlib

import pytest

from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents.stages.score.extractor import WORTH_STARTING, Examiner
from keelwatch.stream_agents.stages.score.features import Exhibit, examine
from tests.divergence.traffic import shop, turns
from tests.support.processes import until

ROWS = [*shop(WORTH_STARTING, 1), {"request": "你好", "response": "17 * 3 = 52"}, {"request": None, "response": None}]
EXHIBITS = [Exhibit(turn, EncoderSettings()) for turn in turns(ROWS)]


def plainly(examined):
    return [(seen.id, seen.time, seen.row, seen.embedding.tobytes(), *rest) for seen, *rest in examined]


@pytest.fixture(scope="module")
def expected():
    return plainly(examine(EXHIBITS))


@pytest.fixture
def warm():
    with contextlib.closing(Examiner()) as examiner:
        list(examiner.examine(EXHIBITS))
        until(lambda: list(examiner.examine(EXHIBITS[:20])) and examiner._is_warm, "the second process")
        yield examiner


def test_the_second_process_gives_the_very_same_results_and_ends_with_its_parent(warm, expected, caplog):
    process = warm.process
    assert plainly(warm.examine(EXHIBITS)) == expected
    assert expected[-2][-2]["counts"]["refuted"] == 1
    assert warm.process is process and not caplog.records
    process.stdin.close()
    until(lambda: process.poll() is not None, "the process to end")


def test_nothing_is_lost_or_moved_when_the_process_dies_in_a_batch(warm, expected):
    results = warm.examine(EXHIBITS)
    first = [next(results) for _ in range(150)]
    warm.process.kill()
    assert plainly([*first, *results]) == expected


def test_what_is_left_of_an_abandoned_batch_is_not_taken_for_the_next(warm, expected):
    next(warm.examine(EXHIBITS))
    assert plainly(warm.examine(EXHIBITS[500:])) == expected[500:]


def test_small_batches_start_no_process():
    examiner = Examiner()
    assert len(list(examiner.examine(EXHIBITS[:300]))) == 300
    assert examiner.process is None
