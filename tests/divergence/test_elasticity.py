from dataclasses import astuple

import pytest

from keelwatch.divergence.elasticity import ElasticityScheduler, RiskProfile, Thresholds
from keelwatch.errors import ConfigError


@pytest.mark.parametrize(
    ("n", "profile", "expected"),
    [
        (0, None, (0.15, 0.30, 0.50)),
        (500, None, (0.1893, 0.3590, 0.5787)),
        (5000, None, (0.2493, 0.4490, 0.6987)),
        (500, RiskProfile(tools=True), (0.1766, 0.3399, 0.5532)),
        (500, RiskProfile(tools=True, mcp_servers=2), (0.1559, 0.3088, 0.5117)),
        (5000, RiskProfile(tools=True, vision=True, mcp_servers=3), (0.1827, 0.3491, 0.5654)),
        (5000, RiskProfile(tools=True, audio=True, mcp_servers=3), (0.1827, 0.3491, 0.5654)),
    ],
)
def test_thresholds_match_those_of_ct_toolkit(n, profile, expected):
    assert astuple(ElasticityScheduler().calculate_thresholds(n, profile)) == pytest.approx(expected, abs=5e-5)


def test_a_rate_of_zero_earns_no_slack():
    assert ElasticityScheduler(rate=0).calculate_thresholds(10**9) == Thresholds(0.15, 0.30, 0.50)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Thresholds(0.3, 0.2, 0.5),
        lambda: RiskProfile(mcp_servers=-1),
        lambda: ElasticityScheduler(rate=float("nan")),
        lambda: ElasticityScheduler(maximum=Thresholds(0.1, 0.45, 0.7)),
    ],
)
def test_settings_that_make_no_sense_are_refused(make):
    with pytest.raises(ConfigError):
        make()
