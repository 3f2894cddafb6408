"""What an agent runs on, and whether that was approved. It does no I/O."""
