"""Lets commands share options: a parameter whose type is a dataclass stands for its fields."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any


def with_groups(function: Callable[..., object]) -> Callable[..., None]:
    """`function` as typer should see it. Groups may nest; all field names must differ."""

    def command(**values: Any) -> None:
        _call(function, values)

    parameters = list(_flatten(function))
    command.__doc__ = function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _flatten(function: Callable[..., object]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if _is_group(parameter):
            yield from _flatten(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Callable[..., object], values: Mapping[str, Any]) -> object:
    return function(
        **{
            name: _call(parameter.annotation, values) if _is_group(parameter) else values[name]
            for name, parameter in inspect.signature(function).parameters.items()
        }
    )


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)
