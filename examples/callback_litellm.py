"""Reports every model call that goes through LiteLLM."""

import litellm

from keelwatch import Monitor

litellm.callbacks.append(Monitor(agent_id="support-bot").litellm())

reply = litellm.completion("openai/gpt-4o-mini", [{"role": "user", "content": "Where is my order?"}])
print(reply.choices[0].message.content)
