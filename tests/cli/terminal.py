"""Running the command on a pseudo-terminal."""

import os
import pty
import re
from contextlib import suppress

from tests.cli.running import started

_ENV = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}


def on_terminal(*arguments, streams=("stdout", "stderr")) -> tuple[int, str, str]:
    """The exit code, all that reached the terminal, and stdout if that went elsewhere."""
    ours, theirs = pty.openpty()
    shown = b""
    with started(*arguments, env=_ENV, **dict.fromkeys(streams, theirs)) as command:
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(65536):
                shown += chunk
        return command.wait(), shown.decode().replace("\r\n", "\n"), command.stdout


def without_styles(shown: str) -> str:
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown)
