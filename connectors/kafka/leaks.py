"""Freeing the objects to which the client's C code keeps one reference too many.

It does so with each described topic's id, which for a hundred topics is a gigabyte a day, and with
the error inside each exception that it raises. They can be neither avoided nor emptied. So the
client's methods are wrapped, and each has to be caught leaking before anything of its is freed.
"""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from typing import Any

from confluent_kafka import Consumer, KafkaException
from confluent_kafka.admin import AdminClient, TopicDescription

_FIRST_PROBE = 32
_WITNESSES = 8


def take_id(topic: TopicDescription) -> str:
    """The topic's id as text."""
    return str(topic.topic_id)


def expected_to_fail() -> AbstractContextManager[None]:
    """Suppress a `KafkaException` from the client."""
    return suppress(KafkaException)


def leak_free_methods(kind: type) -> dict[str, Callable[..., Any]]:
    """The overrides for a subclass of the client `kind`."""
    if kind is Consumer:
        names = ("committed", "list_topics", "offsets_for_times")
        return {name: _freeing_errors(kind, name) for name in names}
    if kind is AdminClient:
        return {
            "describe_topics": _describe_topics,
            "list_topics": _freeing_errors(kind, "list_topics"),
        }
    return {}


class Leak:
    """The objects that one method makes. Any thread may add to them.

    They are kept until some older ones show whether the method leaks. It does if each of those
    has exactly one reference to spare, and no object in the process holds any of them.
    """

    def __init__(self) -> None:
        self.proven = False
        self._kept: dict[int, object] = {}
        self._probe_at = _FIRST_PROBE
        self._probing = threading.Lock()

    def add(self, made: object) -> None:
        self._kept[id(made)] = made
        # Never waited for, since a forked child may inherit it held.
        if not self.proven and self._probing.acquire(blocking=False):
            try:
                if len(self._kept) >= self._probe_at:
                    self._probe()
            finally:
                self._probing.release()
        with suppress(KeyError):  # None is left.
            while self.proven:
                ctypes.pythonapi.Py_DecRef(ctypes.py_object(self._kept.popitem()[1]))

    def _probe(self) -> None:
        middle = len(self._kept) // 2
        witnesses = list(self._kept.values())[middle - _WITNESSES : middle]
        control = object()  # It has the references that we hold to each of them, and no other.
        self._kept[id(control)] = control
        witnesses.append(control)
        del control
        *counts, ours = map(sys.getrefcount, witnesses)
        del self._kept[id(witnesses.pop())]
        if set(counts) == {ours}:  # Nothing leaks.
            self._kept.clear()
        elif set(counts) == {ours + 1} and not self._are_held(witnesses):
            self.proven = True
        else:  # They may still be in use.
            self._probe_at *= 2

    def _are_held(self, witnesses: list[object]) -> bool:
        arguments = tuple(witnesses)
        ours = {id(witnesses), id(arguments), id(self._kept)}
        return any(id(holder) not in ours for holder in gc.get_referrers(*arguments))


@cache
def leak_of(method: object, error_code: int | None = None) -> Leak:
    """What is proven of one method says nothing of another that has been put in its place."""
    return Leak()


def _freeing_errors(kind: type, name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        method = getattr(kind, name)
        try:
            return method(*arguments, **options)
        except KafkaException as exception:
            leak_of(method, exception.args[0].code()).add(exception.args[0])
            raise

    return call


def _describe_topics(*arguments: Any, **options: Any) -> Any:
    method = AdminClient.describe_topics
    futures = method(*arguments, **options)
    add_id = partial(_add_id, leak_of(method))
    for future in futures.values():
        future.add_done_callback(add_id)
    return futures


def _add_id(leak: Leak, answer: Future[TopicDescription]) -> None:
    if not answer.exception():
        leak.add(answer.result().topic_id)
