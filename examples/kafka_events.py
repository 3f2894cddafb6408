"""Writes an event to Keelwatch's public topic with an ordinary Kafka client.

pip install confluent-kafka
python examples/kafka_events.py 127.0.0.1:9092 keelwatch.in.default
"""

import json
import sys
import uuid
from datetime import UTC, datetime

from confluent_kafka import Producer

servers, topic = sys.argv[1:]
producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "compression.type": "zstd"})
event = {
    "id": str(uuid.uuid4()),
    "time": datetime.now(UTC).isoformat(),
    "agent_id": "kafka-bot",
    "request": "Where is my order?",
    "response": "It ships today.",
}
errors = []
# Any key works. This one also keeps the agent's events in the order that they were sent.
producer.produce(topic, json.dumps(event), key=event["agent_id"], on_delivery=lambda error, _: errors.append(error))
if producer.flush(30) or errors[0]:
    sys.exit(f"not delivered: {errors[0] if errors else 'no answer from the broker'}")
