"""The cluster runtime: faust workers, with Kafka for the log and Redis for the live state."""
