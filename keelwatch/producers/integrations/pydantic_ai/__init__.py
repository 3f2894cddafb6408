"""Watches every run of Pydantic AI. Importing its modules needs pydantic-ai-slim."""
