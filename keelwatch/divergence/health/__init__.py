"""The health of an agent's model calls: the faults that each shows, their rates, and latency and tokens. No I/O."""
