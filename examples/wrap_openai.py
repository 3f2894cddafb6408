"""Reports an OpenAI client's calls. It reads OPENAI_API_KEY and, for a compatible server, OPENAI_BASE_URL."""

import openai

from keelwatch import Monitor

client = Monitor(agent_id="support-bot").wrap(openai.OpenAI())

print(client.responses.create(model="gpt-4o-mini", input="Where is my order?").output_text)
