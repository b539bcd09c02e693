"""Short cells, for tables that must fit a narrow terminal."""

from rich.cells import cell_len

from discovery.cli.output import printable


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
    name = printable(name)
    if cell_len(name) <= width:
        return name
    name = name[-width:]
    while name and cell_len(name) >= width:
        name = name[1:]
    return f"~{name}"
