apiVersion: v2
name: keelwatch
description: Keelwatch's API and workers, on your own Kafka, Redis, ClickHouse and S3-compatible storage.
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
