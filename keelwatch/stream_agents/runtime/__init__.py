"""The two runtimes, embedded and cluster: each has a log, a live state and a way to run the stages."""
