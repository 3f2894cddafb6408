"""The arithmetic of rates that the tests of faults and of failed calls share. Evidence is a log likelihood ratio."""

import math
from dataclasses import dataclass

_LEAST_RISE = 1.5
"""In the odds. A steady rate wanders by less with the mix of topics."""
_LOWEST, HIGHEST = 0.0005, 0.98
_BACK = 9.0
"""The evidence that a rate is back. A rate that is still raised gives as much about once in 8,000 faults."""


@dataclass
class FaultTally:
    """A count of trials, and of the faults among them."""

    trials: int = 0
    faults: int = 0

    def add(self, trials: int, faults: int) -> None:
        self.trials += trials
        self.faults += faults

    @property
    def share(self) -> float:
        return self.faults / self.trials if self.trials else 0.0


def tolerated(trials: int, faults: int) -> float:
    """The highest rate that counts as usual after these trials: their own, and room for what they cannot tell.

    That is two standard errors and a quarter of a fault. Under 400 trials it is more, since they span few topics.
    """
    if not trials:
        return 0.25
    share, unseen = faults / trials, min(max(0.25, 100 / trials) / trials, 0.25)
    uncertain = share + 2 * math.sqrt(faults * (1 - share)) / trials + unseen
    return min(max(uncertain, times_the_odds(share, _LEAST_RISE), _LOWEST), 0.95)


def times_the_odds(share: float, factor: float) -> float:
    return share * factor / (1 - share + share * factor)


def evidence_for(rate: float, against: float, trials: int, faults: int) -> float:
    return faults * math.log(rate / against) + (trials - faults) * math.log((1 - rate) / (1 - against))


def evidence_of_rise(usual: float, trials: int, faults: int) -> float:
    """For the rate that fits these trials best. It is 0 unless that is above the usual one."""
    return evidence_for(min(faults / trials, 0.999), usual, trials, faults) if faults > usual * trials else 0.0


@dataclass
class Recovery:
    """A raised rate, with a CUSUM of the evidence that it is the usual one again."""

    raised: FaultTally
    """The trials up to the last fault. Those since would water the rate down."""
    sound: int = 0
    evidence: float = 0.0

    def is_back(self, usual: float, *, faulty: bool, weight: float = 1.0, fewest: int = 1) -> bool:
        """Takes the next trial. It takes `fewest` sound ones at least."""
        trials, faults = self.raised.trials, self.raised.faults
        # It was picked for being high, so a standard error is taken off, and some sound trials are added.
        cautious = (faults - math.sqrt(faults * (1 - faults / trials))) / (trials + max(fewest, 2))
        raised = min(max(cautious, times_the_odds(usual, 2)), HIGHEST)
        step = weight * evidence_for(usual, raised, 1, faulty)
        self.evidence = max(self.evidence + min(step, _BACK / fewest), 0.0)
        self.sound += 1
        if faulty:
            self.raised.add(self.sound, 1)
            self.sound = 0
        return self.evidence >= _BACK
