"""A mark stands in a text for a part that is not known, and says where that part comes from.

They are Unicode noncharacters, so they survive being spliced into a command that is parsed again.
"""

import re

DOWNLOAD = "\ufdd0"
MADE = "\ufdd1"
"""What some program prints."""
GIVEN = "\ufdd2"
"""A variable that the command does not set, or a file's content."""
SWEEP = "\ufdd3"
"""The name of every file in a tree."""
NAME = "\ufdd4"
"""A name or a number, which is taken to be no option."""
SETUP = "\ufdd5"
"""What a version manager, or the like, prints for the shell to evaluate, or a .env file holds."""

ALL = DOWNLOAD + MADE + GIVEN + SWEEP + NAME + SETUP
"""The least trusted first."""
PATTERN = re.compile(f"[{ALL}]")


def is_known(text: str) -> bool:
    return text.isascii() or not PATTERN.search(text)


def worst(text: str, default: str = MADE) -> str:
    return next((mark for mark in ALL if mark in text), default)


def may_be_option(word: str) -> bool:
    """Its start is unknown and it is no path, or it is an option whose name is unknown in part."""
    if word.startswith("-"):
        return not is_known(word.partition("=")[0])
    return word.startswith((DOWNLOAD, MADE, GIVEN)) and "/" not in word and "." not in word
