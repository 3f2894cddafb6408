"""Reports an Ollama client's calls, and stops when the agent is quarantined. It reads OLLAMA_HOST."""

import sys

import ollama

from keelwatch import CriticalDivergenceError, Monitor

monitor = Monitor(agent_id="support-bot")
client = monitor.wrap(ollama.Client())
monitor.status()  # A short script waits for the first answer, or it would end before hearing of a quarantine.

try:
    print(client.chat("llama3.2", [{"role": "user", "content": "Where is my order?"}]).message.content)
except CriticalDivergenceError as error:
    sys.exit(f"Stopped: {error}")
