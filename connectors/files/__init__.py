"""Files of lines: a folder for each topic, and an append-only file for each partition."""

from connectors.files.logfile import Line
from connectors.files.source import FileSource

__all__ = ["FileSource", "Line"]
