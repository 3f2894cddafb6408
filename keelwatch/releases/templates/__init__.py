"""Learns the templates of an agent's system prompts: what stays the same while dates, names and retrieved text vary."""

from keelwatch.releases.templates.learner import MAX_TEMPLATES, NewTemplate, TemplateMatch, Templates
from keelwatch.releases.templates.prompt import Prompt, read_prompt

__all__ = ["MAX_TEMPLATES", "NewTemplate", "Prompt", "TemplateMatch", "Templates", "read_prompt"]
