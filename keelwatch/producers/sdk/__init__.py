"""The parts under `Monitor`: how events reach Keelwatch, and how status comes back. `reporter` is the way in."""
