"""Whether an agent is still itself: scores, drift tests, the judge and the probes."""
