"""Finding the function that `MODULE:NAME` stands for."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from discovery import ConfigError


def check_name(name: str) -> None:
    module, _, attribute = name.partition(":")
    parts = [*module.split("."), *attribute.split(".")]
    if module.endswith(".py") or not all(part.isidentifier() for part in parts):
        # Not quoted back: a setting that lacks its -X would land here.
        raise ConfigError("name the handler as MODULE:FUNCTION, such as app:handle for app.py")


def load(name: str) -> Callable[..., Any]:
    """Import the handler, looking in the current folder first."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        handler: object = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ConfigError(f"cannot load the handler {name}: {error}") from None
    if not callable(handler):
        raise ConfigError(f"{name} must be a function of one batch, not a {type(handler).__name__}")
    return handler
