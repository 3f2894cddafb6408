import contextlib

import pytest

from keelwatch.settings import EncoderSettings
from keelwatch.stream_agents.stages.score.extractor import WORTH_STARTING, Extractor
from keelwatch.stream_agents.stages.score.features import ExtractorInput, extract
from tests.divergence.traffic import shop, turns
from tests.support.processes import until

ROWS = [*shop(WORTH_STARTING, 1), {"request": "你好", "response": "17 * 3 = 52"}, {"request": None, "response": None}]
EXHIBITS = [ExtractorInput(turn, EncoderSettings()) for turn in turns(ROWS)]


def plainly(examined):
    return [(seen.id, seen.time, seen.row, seen.embedding.tobytes(), *rest) for seen, *rest in examined]


@pytest.fixture(scope="module")
def expected():
    return plainly(extract(EXHIBITS))


@pytest.fixture
def warm():
    with contextlib.closing(Extractor()) as extractor:
        list(extractor.extract(EXHIBITS))
        until(lambda: list(extractor.extract(EXHIBITS[:20])) and extractor._is_warm, "the second process")
        yield extractor


def test_the_second_process_gives_the_very_same_results_and_ends_with_its_parent(warm, expected, caplog):
    process = warm.process
    assert plainly(warm.extract(EXHIBITS)) == expected
    assert expected[-2][-2]["counts"]["refuted"] == 1
    assert warm.process is process and not caplog.records
    process.stdin.close()
    until(lambda: process.poll() is not None, "the process to end")


def test_nothing_is_lost_or_moved_when_the_process_dies_in_a_batch(warm, expected):
    results = warm.extract(EXHIBITS)
    first = [next(results) for _ in range(150)]
    warm.process.kill()
    assert plainly([*first, *results]) == expected


def test_what_is_left_of_an_abandoned_batch_is_not_taken_for_the_next(warm, expected):
    next(warm.extract(EXHIBITS))
    assert plainly(warm.extract(EXHIBITS[500:])) == expected[500:]


def test_small_batches_start_no_process():
    extractor = Extractor()
    assert len(list(extractor.extract(EXHIBITS[:300]))) == 300
    assert extractor.process is None
