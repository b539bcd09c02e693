"""Reads the settings of `-X` and `-F`. No message quotes a value: it may be a password."""

from pathlib import Path

from discovery import ConfigError

_MOST_CHARACTERS = 2**20


def from_pairs(pairs: list[str]) -> dict[str, str]:
    settings = {}
    for number, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"-X number {number} is not a setting: write -X key=value")
        settings[key.strip()] = value
    return settings


def from_file(path: Path) -> dict[str, str]:
    """A Java properties file in UTF-8. Spaces after a value are dropped, as Kafka drops them."""
    import javaproperties

    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise ConfigError(f"{path} is over 1 MB, too large for a settings file")
        return {key: value.strip() for key, value in javaproperties.loads(text).items()}
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except javaproperties.InvalidUEscapeError:
        raise ConfigError(f"{path} has a bad \\u escape: write a backslash as \\\\") from None
