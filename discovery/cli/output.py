"""Reports on stdout and everything else on stderr, with names and values kept as plain text."""

import json
import logging
import os
import select
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import typer

from discovery import DiscoveryError
from discovery.runtime.waiting import in_background

if TYPE_CHECKING:
    from rich.console import Console


def _backslashed(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str, escape: Callable[[str], str] = _backslashed) -> str:
    """`text` on one line, with escapes such as `\\x1b` for whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else escape(c) for c in text)


def say(line: str) -> None:
    """One line on stderr."""
    print(printable(line), file=sys.stderr, flush=True)


def write(data: bytes) -> None:
    """Write to stdout, unbuffered. If its reader has gone, the command ends with code 0."""
    try:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(1, rest) :]
            except BlockingIOError:  # Some parents hand down a non-blocking pipe.
                select.select([], [1], [])
    except BrokenPipeError:
        raise typer.Exit from None
    except OSError as error:
        raise DiscoveryError(f"cannot write the output: {error.strerror}") from None


def when_pipe_closes(action: Callable[[], object]) -> None:
    """Call `action` once stdout's reader has gone, even if there is nothing to write."""

    def wait() -> None:
        poller = select.poll()
        poller.register(1, 0)  # Errors and hang-ups are reported unasked.
        poller.poll()
        action()

    if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(1).st_mode):
        in_background(wait, "pipe")


def print_line(line: str = "") -> None:
    write(f"{printable(line)}\n".encode())


def print_json(value: object) -> None:
    """One line of ASCII. Values that JSON lacks appear as their `str`."""
    print_line(json.dumps(value, default=str))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Aligned columns, never cut or wrapped, so that grep and awk work. None shows as `-`.

    Columns of numbers are aligned to the right, as are those that `right` names.
    """
    columns = [
        column(*cells, right=cells[0] in right or any(type(c) in (int, float) for c in cells))
        for cells in zip(headings, *rows, strict=True)
    ]
    write("".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True)).encode())


def column(*cells: object, right: bool = False) -> list[str]:
    """The cells as text of one width."""
    from rich.cells import cell_len

    texts = [printable("-" if cell is None else str(cell)) for cell in cells]
    width = max(map(cell_len, texts))
    padded = ((text, " " * (width - cell_len(text))) for text in texts)
    return [padding + text if right else text + padding for text, padding in padded]


def amount(number: float | None) -> str:
    """At most seven characters, and exact below a million."""
    if number is None:
        return "-"
    for size, unit in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if round(number) >= size:
            return f"{number / size:.1f}{unit}"
    return f"{number:,.0f}"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def shortened(name: str, width: int) -> str:
    """Keeps the end, which is where the names of one fleet differ."""
    from rich.cells import cell_len

    name = printable(name)
    if cell_len(name) <= width:
        return name
    name = name[-width:]
    while name and cell_len(name) >= width:
        name = name[1:]
    return f"~{name}"


def console(*, stderr: bool = False) -> "Console":
    """A rich console that reads no markup in strings. Pass names through `printable` first."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        first, *traceback = self.format(record).split("\n") if record.exc_info else [None]
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        try:
            for line in (level + (first or record.getMessage()), *traceback):
                say(line)
        except OSError:
            self.handleError(record)


def log_to_stderr() -> None:
    logging.getLogger().addHandler(_LogLines())
    set_log_level(logging.INFO)


def set_log_level(level: int) -> None:
    logging.getLogger("discovery").setLevel(level)
