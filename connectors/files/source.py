"""A folder of files as a worker's source."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from connectors.files.directory import Directory
from connectors.files.folder import Folder
from connectors.files.logfile import Line
from discovery import ConfigError, Shard, Topics
from discovery.source import Connection, Rule, Source, require_positive

_ARGUMENTS = {
    "path": "path",
    "group.id": "group",
    "suffix": "suffix",
    "max.line.bytes": "max_line_bytes",
    "commits.path": "commits_path",
}


class FileSource(Source[Line]):
    """Reads `path/TOPIC/0.log`, `1.log` and so on, a record for each complete line.

    With a `group`, progress goes to a file in `commits_path`, by default `path/.commits`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        group: str | None = None,
        *,
        suffix: str = ".log",
        max_line_bytes: int = 16 * 2**20,
        commits_path: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not path:
            raise ConfigError("no folder is given: set path (-X path=FOLDER)")
        if group is not None and not (isinstance(group, str) and group):
            raise ConfigError("the group must be a name; leave it out to commit nothing")
        require_positive("max_line_bytes", max_line_bytes, whole=True)
        self.path = Path(path).expanduser().absolute()
        self.group = group
        self._directory = partial(Directory, suffix=suffix, max_line_bytes=max_line_bytes)
        self._commits = Path(commits_path or self.path / ".commits").expanduser().absolute()

    @classmethod
    def from_settings(cls, settings: Mapping[str, str]) -> Self:
        """The command's entry point: `--source files -X path=FOLDER`."""
        if unknown := settings.keys() - _ARGUMENTS.keys():
            name = re.sub(r"(?s)[^\w.-].*", "...", min(unknown))  # The rest may be a password.
            raise ConfigError(
                f"the files source has no setting {name!r}: use {', '.join(_ARGUMENTS)}"
            )
        arguments: dict[str, Any] = {"path": ""} | {_ARGUMENTS[k]: v for k, v in settings.items()}
        if (longest := settings.get("max.line.bytes", "")).isdecimal():
            arguments["max_line_bytes"] = int(longest)
        return cls(**arguments)

    def __repr__(self) -> str:
        return f"<FileSource at {str(self.path)!r}, group {self.group!r}>"

    def connection(
        self, topics: Topics, shard: Shard, rule: Rule, **options: Any
    ) -> Connection[Line]:
        for name in topics.names:
            if name.startswith(".") or Path(name).name != name:
                raise ConfigError(
                    f"{name!r} is not a topic: name a folder directly in {str(self.path)!r}, "
                    "with no leading dot"
                )
        folder = Folder(self.path, topics.names, self._directory, self._commits, self.group)
        return folder.connection(topics, shard, rule, **options)
