"""Learns the templates of an agent's system prompts: what stays the same while dates, names and retrieved text vary.

Start at `learner`. `prompt` reads a prompt, `matching` finds its nearest `template`, and `history` keeps it as one of
the recent `samples`. `steps` sorts the first of those. Later ones that deviate alike go to `decisions`, and sentences
beside retrieved text to `edges`. docs/templates.md has the method.
"""

from keelwatch.releases.templates.learner import MAX_TEMPLATES, NewTemplate, TemplateMatch, Templates
from keelwatch.releases.templates.prompt import Prompt, read_prompt

__all__ = ["MAX_TEMPLATES", "NewTemplate", "Prompt", "TemplateMatch", "Templates", "read_prompt"]
