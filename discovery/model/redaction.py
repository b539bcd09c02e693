"""Which settings are secret. The command and the connectors keep their values out of messages."""

import re
from collections.abc import Mapping

_SECRET_KEY = re.compile(r"password|secret|passphrase|jaas|\.pem$|ssl_key|oauthbearer\.config")


def is_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def redact(text: str, settings: Mapping[str, object]) -> str:
    """Replace the value of each secret setting in `text` with `***`."""
    for key, value in settings.items():
        # Masking a very short value would garble the text, and the gaps would give it away.
        if is_secret(key) and isinstance(value, str) and len(value) > 3:
            text = text.replace(value, "***")
    return text
