"""Whether an agent is still itself: encoders, scores and drift tests."""
