"""Kinds of path that matter to any machine."""

import posixpath
import re

_VITAL = re.compile(
    r"(?:/(?:bin|boot|dev|etc|home|lib|lib64|opt|root|sbin|srv|sys|usr|var|mnt|Users|System|Library|Applications)?"
    r"|/(?:home|Users)/[^/]+|/usr/(?:s?bin|lib|local|share)|/var/lib|~[\w-]*|~/\.ssh)"
)
_STREAM = re.compile(r"/dev/(?:null|zero|full|u?random|std(?:in|out|err)|tty\w*|console|(?:fd|pts|pty)/.+)")
_NO_DISK = re.compile(r"/dev/(?:(?:shm|tcp|udp|mqueue)/.*|kmsg|clipboard)")


def whole_folder(path: str) -> str:
    """The folder, if the path is a glob for all that is in it."""
    parts = posixpath.normpath(path).replace("//", "/").split("/")
    while parts and parts[-1].removeprefix(".") in ("*", "**"):
        parts.pop()
    return "/".join(parts) or ("/" if parts else ".")


def is_vital(path: str) -> bool:
    """The root, a home, or a folder of the system."""
    return _VITAL.fullmatch(whole_folder(path)) is not None


def is_stream(path: str) -> bool:
    """Writing to it changes no file."""
    return _STREAM.fullmatch(path) is not None


def is_disk(path: str) -> bool:
    return path.startswith("/dev/") and not is_stream(path) and not _NO_DISK.fullmatch(path)
