"""Watches every run of the OpenAI Agents SDK. Importing its modules needs openai-agents."""
