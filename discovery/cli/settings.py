"""Reads the settings of `-X` and `-F`. No message quotes a value: it may be a password."""

import re
from pathlib import Path

from discovery import ConfigError
from discovery.model.redaction import is_secret

_MOST_CHARACTERS = 2**20
_KEY = re.compile(r"[\w.-]+")


def from_pairs(pairs: list[str]) -> dict[str, str]:
    settings = {}
    for number, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"-X number {number} is not a setting: write -X key=value")
        settings[key.strip()] = value
    return settings


def require_text(settings: dict[str, str]) -> None:
    """Bytes of a command line that are not UTF-8 arrive as surrogates, and no client takes them."""
    for key, value in settings.items():
        try:
            (key + value).encode()
        except UnicodeEncodeError:
            what = f"the value of {key}" if _KEY.fullmatch(key) else "a setting's name"
            raise ConfigError(f"{what} is not UTF-8 text: give it in UTF-8") from None


def from_file(path: Path) -> dict[str, str]:
    """A Java properties file in UTF-8. Spaces after a value are dropped, as Kafka drops them."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise ConfigError(f"{path} is over 1 MB, too large for a settings file")
    except OSError as error:
        name = "the file of -F (one setting goes with -X)" if "=" in str(path) else path
        raise ConfigError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    return _parse(text, path)


def _parse(text: str, path: Path) -> dict[str, str]:
    import javaproperties

    settings, line = {}, 1
    try:
        for entry in javaproperties.parse(text):
            if isinstance(entry, javaproperties.KeyValue):
                value = settings[entry.key] = entry.value.strip()
                if doubt := _doubt(entry.key, value, entry.source):
                    raise ConfigError(f"{path}, line {line}: {doubt}")
            line += entry.source.count("\n")
    except javaproperties.InvalidUEscapeError:
        raise ConfigError(f"{path}, line {line}: write a backslash as \\\\") from None
    return settings


def _doubt(key: str, value: str, source: str) -> str | None:
    """What the format would take literally, though it was hardly meant so."""
    if not _KEY.fullmatch(key) or not re.search("[=:]", source):
        return "this is not key=value"
    if is_secret(key):
        return None
    if re.search(r"\s#", value):
        return "put the comment on a line of its own, or give this value with -X"
    if re.fullmatch(r"""(["']).*\1""", value):
        return "leave out the quotes, or give this value with -X"
    return None
