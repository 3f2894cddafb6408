"""Reports an exchange by hand. KEELWATCH_URL and KEELWATCH_API_KEY say where to."""

from keelwatch import Monitor

monitor = Monitor(agent_id="support-bot")
monitor.emit("Where is my order?", "It ships today.", conversation_id="c1", metadata={"plan": "pro"})
