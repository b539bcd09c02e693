"""Keeps a password in the wrong place on a command line out of every message."""

import re
from itertools import pairwise

from discovery import ConfigError
from discovery.model.redaction import is_secret

_KEY = re.compile(r"(?<![\w.-])([\w.-]+)\s*=")
_LONG_OPTION = re.compile(r"--[\w-]+")
_SETTING_FLAG = re.compile(r"-q?X")
_EXTRA = re.compile(r"(extra argument\S*) .*", re.DOTALL)
_UNKNOWN_AND_NO_NAME = re.compile(
    r"(No such command|No such option)(?!:? '?[\w.-]+('\.| \(Possible|$)).*", re.DOTALL
)


def refuse_stray_secrets(arguments: list[str]) -> None:
    """Any option but `-X` would quote such a word in its error, or use it as a name."""
    for number, (before, word) in enumerate(pairwise(["", *arguments]), 1):
        is_in_place = _SETTING_FLAG.fullmatch(before) or _SETTING_FLAG.match(word)
        keys = [key for key in _KEY.findall(word) if not _LONG_OPTION.fullmatch(key)]
        if any(map(is_secret, keys)) and not is_in_place:
            raise ConfigError(
                f"extra argument: number {number} holds a setting, so write it as -X key=value"
            )


def without_strays(message: str) -> str:
    """The parser's message, less the words that it could not place. A mistyped name stays."""
    for pattern in (_EXTRA, _UNKNOWN_AND_NO_NAME):
        message = pattern.sub(r"\1; see --help", message)
    return message
