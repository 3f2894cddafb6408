from keelwatch.records.figures import duration, share


def test_a_share_is_none_or_all_only_if_it_is():
    shares = [share(count, 10_000) for count in (0, 1, 123, 5_000, 9_999, 10_000)]
    assert shares == ["0%", "<0.1%", "1.2%", "50%", ">99.9%", "100%"]


def test_a_duration_has_the_unit_that_suits_it():
    assert [*map(duration, (0, 0.25, 0.9999, 1234.56))] == ["<1 ms", "250 ms", "1.0 s", "1,234.6 s"]
