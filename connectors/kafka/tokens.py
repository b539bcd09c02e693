"""Calling the user's `oauth_cb`, whose failures the client reports late and without a cause."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from discovery import ConfigError, SourceError, TransientError
from discovery.runtime.waiting import in_background

TokenCallback = Callable[[str | None], Any]

_PATIENCE = 10.0
_REST = 1.0  # After a failure, so that no caller's retries flood the token service.


class TokenError(SourceError, TransientError):
    """Fails the first connection. A running worker waits for the token service instead."""


def primed(callback: TokenCallback, config: str | None) -> TokenCallback:
    """Fetch a token now, and give a callback that hands it to the client as its first."""
    fetching = in_background(lambda: callback(config))
    if not wait([fetching], _PATIENCE).done:
        raise TokenError(f"oauth_cb gave no token within {_PATIENCE:g} s: check the token service")
    if error := fetching.exception():
        time.sleep(_REST)
        # Without its text, where HTTP libraries tend to quote the request and its secret.
        raise TokenError(f"oauth_cb raised {type(error).__name__}: check the token service")
    match token := fetching.result():
        case (str(), int() | float(), *_) if isinstance(token, tuple):
            first = [token]
            return lambda config: first.pop() if first else callback(config)
    raise ConfigError("oauth_cb must return a tuple: the token, and its expiry in epoch seconds")
