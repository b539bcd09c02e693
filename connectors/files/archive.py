"""Rotated files that were compressed before they were read."""

import bz2
import gzip
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

_OPENERS: dict[str, Callable[[BinaryIO], BufferedIOBase]] = {
    ".gz": lambda file: gzip.GzipFile(fileobj=file),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
ARCHIVE_ENDINGS = (*_OPENERS, ".zst", ".lz4", ".lzo", ".zip", ".Z")


class ArchiveError(Exception):
    """It is damaged, still being written, or in a format that cannot be read."""


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file, _content(path, file) as content:
        return content.read(count)


def unpack(path: Path) -> tuple[int, os.stat_result]:
    """The descriptor of a temporary file with the content, and the status of the archive."""
    with path.open("rb") as file, _content(path, file) as content, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(content, copy)
        return os.dup(copy.fileno()), os.fstat(file.fileno())


@contextmanager
def _content(path: Path, file: BinaryIO) -> Iterator[BufferedIOBase]:
    if path.suffix not in _OPENERS:
        raise ArchiveError(f"{path.name!r} is not compressed with gzip, bzip2 or xz")
    try:
        with _OPENERS[path.suffix](file) as content:
            yield content
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:  # Such as a full disk.
            raise
        raise ArchiveError(f"{path.name!r} is damaged ({error})") from None
