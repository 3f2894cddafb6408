#!/bin/sh
# Sends two events to a running Keelwatch, with nothing but curl. Sent again, they count once.
set -eu

curl --silent --show-error --fail-with-body --retry 5 "${KEELWATCH_URL:-http://127.0.0.1:8750}/v1/events" \
  --header "Authorization: Bearer ${KEELWATCH_API_KEY:?set it to a key with the role emit}" \
  --header "Content-Type: application/json" \
  --data-binary @- <<'JSON'
[
  {"id": "curl-1", "agent_id": "curl-bot", "request": "Where is my order?", "response": "It ships today."},
  {"id": "curl-2", "agent_id": "curl-bot", "conversation_id": "c1", "messages": [
    {"role": "user", "content": "Can I return it?"},
    {"role": "assistant", "content": "Yes, within 30 days."}
  ]}
]
JSON
