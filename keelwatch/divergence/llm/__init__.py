"""Calls to language models: the client, its errors, and questions about untrusted text."""

from keelwatch.divergence.llm.client import ChatClient

__all__ = ["ChatClient"]
