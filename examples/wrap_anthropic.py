"""Reports an async Anthropic client's stream. It reads ANTHROPIC_API_KEY."""

import asyncio

import anthropic

from keelwatch import Monitor

client = Monitor(agent_id="support-bot").wrap(anthropic.AsyncAnthropic())


async def main() -> None:
    messages = [{"role": "user", "content": "Where is my order?"}]
    async with client, client.messages.stream(model="claude-haiku-4-5", max_tokens=200, messages=messages) as stream:
        async for text in stream.text_stream:
            print(text, end="")


asyncio.run(main())
