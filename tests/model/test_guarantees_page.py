"""The page of errors and events says what the code does."""

import dataclasses
import re
from pathlib import Path

import discovery
from discovery import DiscoveryError, Event

PAGE = Path(__file__).parents[2] / "docs" / "guarantees.md"


def exported(base):
    things = {name: getattr(discovery, name) for name in discovery.__all__}
    return {
        n: kind for n, kind in things.items() if isinstance(kind, type) and issubclass(kind, base)
    }


def table(heading):
    """The cells of each row under `heading`, by the name in its first."""
    section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE)
    return {name: cells.split(" | ") for name, cells in rows}


def test_every_error_is_listed_with_its_exit_code():
    listed = {name: int(code) for name, (_meaning, _remedy, code) in table("Errors").items()}
    assert listed == {name: kind.exit_code for name, kind in exported(DiscoveryError).items()}


def test_every_event_is_listed_with_its_fields():
    listed = {name: fields for name, (fields, _meaning, _remedy) in table("Events").items()}
    assert listed == {
        name: ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind))
        for name, kind in exported(Event).items()
        if kind is not Event
    }
