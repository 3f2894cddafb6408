"""The score stage (L1), which compares each event with its agent's baseline."""
