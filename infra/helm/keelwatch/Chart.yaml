apiVersion: v2
name: keelwatch
description: Keelwatch's API and workers, on your own Kafka, Redis, ClickHouse and S3-compatible storage.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
