# The least that the chart needs. keelwatch/values.yaml has all the values.
image:
  repository: registry.example.com/keelwatch
  tag: "1"
settings:
  kafka: kafka:9092
  checkpoint_bucket:
    name: keelwatch-checkpoints
    region: eu-west-1
