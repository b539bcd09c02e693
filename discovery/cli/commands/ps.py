"""`ps`: this host's workers, from their info files."""

import shutil
import time
from pathlib import Path
from typing import Any

from discovery import DiscoveryError
from discovery.cli.options import Json
from discovery.cli.output import amount, duration, print_json, print_table, say, shortened
from discovery.monitoring import info
from discovery.monitoring.folder import RUN_DIR, live_files, run_dir

_Entry = dict[str, Any]

_COLUMNS = ("PID", "GROUP", "SHARD", "STATE", "WAITING-ON", "PARTS", "RECORDS", "LAG", "HTTP")
_LEAST_GROUP = 8


def command(as_json: Json = False) -> None:
    """List this user's live workers on this host, and what each is waiting on."""
    try:
        folder = run_dir()
        files = live_files(folder)
    except OSError as error:
        raise DiscoveryError(f"cannot use the runtime folder ({error}): check {RUN_DIR}") from None
    entries = [entry for path in files if (entry := _read(path))]
    entries.sort(key=lambda e: (e["group"] or "", e["shard_index"] or 0, e["instance"] or ""))
    if as_json:
        print_json(entries)
    elif entries:
        _print(entries)
    else:
        say(f"no live workers in {folder}")


def _read(path: Path) -> _Entry | None:
    """Every documented name, with None for those that the file lacks."""
    try:
        pairs = info.decode(path.read_text(encoding="utf-8"))
        entry: _Entry = dict.fromkeys(sorted(info.NAMES))
        entry |= {name: pairs[name][-1] for name in info.TEXT_NAMES & pairs.keys()}
        entry |= {name: _number(pairs[name][-1]) for name in info.NUMBER_NAMES & pairs.keys()}
    except FileNotFoundError:  # It has just ended, or cannot write.
        return None
    except (OSError, ValueError) as error:
        say(f"warning: skipping {path}: {error}")
        return None
    entry["partition"] = pairs.get("partition", [])
    entry["published"] = {name: values for name, values in pairs.items() if name not in info.NAMES}
    return entry


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _state(entry: _Entry) -> str:
    """The worst that is true of a worker."""
    age = time.time() - (entry["time_updated"] or 0)
    if age > 3 * (entry["time_interval"] or 0) + 2:
        return f"silent:{duration(age)}"
    if entry["state"] != "running":
        return str(entry["state"])
    if not entry["healthy"]:
        return "stuck"
    if not entry["connected"]:
        return "cut-off"
    if entry["partitions_stalled"]:
        return "stalled"
    owned = entry["partitions_owned"]
    return "paused" if owned and entry["partitions_paused"] == owned else "running"


def _print(entries: list[_Entry]) -> None:
    rows = [
        [
            *(e["pid"], "", e["shard"], _state(e), e["waiting_on"], e["partitions_owned"]),
            *(amount(e["records"]), amount(e["lag"]), e["transports_http_port"]),
        ]
        for e in entries
    ]
    others = sum(max(len(str(cell)) for cell in c) + 2 for c in zip(_COLUMNS, *rows, strict=True))
    room = shutil.get_terminal_size().columns - 1 - (others - len("GROUP") - 2)
    for row, entry in zip(rows, entries, strict=True):
        row[1] = shortened(entry["group"] or "-", max(_LEAST_GROUP, room))
    print_table(_COLUMNS, rows, right=("RECORDS", "LAG"))
