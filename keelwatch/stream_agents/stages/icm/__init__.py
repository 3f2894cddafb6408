"""The ICM stage (L3), which puts probes to the agent itself."""
