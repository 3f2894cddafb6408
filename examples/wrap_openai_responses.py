"""A tool run on the Responses API, where OpenAI keeps the history. It reads OPENAI_API_KEY.

Both model calls and the tool's run are one conversation, and the final answer is stored with the user's question.
"""

import json

import openai

from keelwatch import Monitor

monitor = Monitor(agent_id="support-bot")
client = monitor.wrap(openai.OpenAI())

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "weather", "parameters": CITY}]


@monitor.tool
def weather(city: str) -> str:
    return f"Rain in {city}."


response = client.responses.create(model="gpt-4o-mini", input="Do I need an umbrella in Oslo?", tools=TOOLS)
results = [
    {"type": "function_call_output", "call_id": item.call_id, "output": weather(**json.loads(item.arguments))}
    for item in response.output
    if item.type == "function_call"
]
if results:
    response = client.responses.create(model="gpt-4o-mini", input=results, previous_response_id=response.id)
print(response.output_text)
