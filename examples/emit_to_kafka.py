"""Reports straight to Kafka: python emit_to_kafka.py kafka://HOST:9092

It needs the extra `kafka`.
TLS and SASL come from the KEELWATCH_KAFKA_SECURITY__* variables, or from `kafka_security=KafkaSecurity(...)`.
"""

import sys

from keelwatch import Monitor

with Monitor(sys.argv[1], agent_id="support-bot") as monitor:
    monitor.emit("Where is my order?", "It ships today.")
    if not monitor.flush(30):
        sys.exit("Kafka has not taken the event yet. It waits in the spool.")
