"""Workarounds for faults of confluent-kafka 2.16 and its librdkafka. Each names its fault."""

import ctypes
import gc
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from operator import length_hint
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from confluent_kafka import Consumer, KafkaException, Message
from confluent_kafka.admin import AdminClient, TopicDescription

from discovery import ConfigError, SourceError, TransientError
from discovery.source import in_background

Client = TypeVar("Client")

# Fault: librdkafka aborts the process if it times out a request to a group's coordinator and then
# finds the coordinator. So such a request carries this timeout, and `Admin.ask` ends it sooner.

COORDINATOR_TIMEOUT = 3000.0

# Fault: destroying a client waits for its threads. A forked child lacks them, and hangs or aborts.

_clients: WeakValueDictionary[int, Any] = WeakValueDictionary()


def make_client(kind: type[Client], config: dict[str, Any]) -> Client:
    """Make a client that does not leak, and that a forked child will never destroy."""
    client = _subclass(cast(type, kind))(config)
    _clients[id(client)] = client
    return cast(Client, client)


@cache
def _subclass(kind: type) -> type:
    """Unlike the client's own class, it allows weak references."""
    overrides = {name: _freeing_errors(kind, name) for name in _LEAKING_METHODS.get(kind, ())}
    if kind is AdminClient:
        overrides["describe_topics"] = _describe_topics
    return type(kind.__name__, (kind,), overrides)


def _keep_clients_for_ever() -> None:
    # Any reference that Python can see would be dropped at exit.
    if clients := list(_clients.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(clients))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_clients_for_ever)

# Fault: the C code keeps one reference too many to each described topic's id, which for a hundred
# topics is a gigabyte a day, and to the error inside each exception that it raises. They can be
# neither avoided nor emptied. So they are freed here, once their method has been caught leaking.

_LEAKING_METHODS: dict[type, tuple[str, ...]] = {
    Consumer: ("committed", "list_topics", "offsets_for_times"),
    AdminClient: ("list_topics",),
}
_FIRST_PROBE = 32
_SAMPLE_SIZE = 8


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
                # Another thread may have just proven it, and would free the probe's own object.
                if not self.proven and len(self._kept) >= self._probe_at:
                    self._probe()
            finally:
                self._probing.release()
        with suppress(KeyError):  # None is left.
            while self.proven:
                ctypes.pythonapi.Py_DecRef(ctypes.py_object(self._kept.popitem()[1]))

    def _probe(self) -> None:
        middle = len(self._kept) // 2
        sample = list(self._kept.values())[middle - _SAMPLE_SIZE : middle]
        control = object()  # It has the references that we hold to each of them, and no other.
        self._kept[id(control)] = control
        sample.append(control)
        del control
        *counts, ours = map(sys.getrefcount, sample)
        del self._kept[id(sample.pop())]
        if set(counts) == {ours}:  # Nothing leaks.
            self._kept.clear()
        elif set(counts) == {ours + 1} and not self._are_held(sample):
            self.proven = True
        else:  # They may still be in use.
            self._probe_at *= 2

    def _are_held(self, sample: list[object]) -> bool:
        arguments = tuple(sample)
        ours = {id(sample), id(arguments), id(self._kept)}
        return any(id(holder) not in ours for holder in gc.get_referrers(*arguments))


@cache
def _leak_of(method: object, error_code: int | None = None) -> Leak:
    """What is proven of one method says nothing of another that has been put in its place."""
    return Leak()


def _freeing_errors(kind: type, name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        method = getattr(kind, name)
        try:
            return method(*arguments, **options)
        except KafkaException as exception:
            _leak_of(method, exception.args[0].code()).add(exception.args[0])
            raise

    return call


def _describe_topics(*arguments: Any, **options: Any) -> Any:
    method = AdminClient.describe_topics
    futures = method(*arguments, **options)
    add_id = partial(_add_id, _leak_of(method))
    for future in futures.values():
        future.add_done_callback(add_id)
    return futures


def _add_id(leak: Leak, answer: Future[TopicDescription]) -> None:
    if not answer.exception():
        leak.add(answer.result().topic_id)


# Fault: the C code carries on with an exception pending, so Python wraps that in `SystemError`s.
# A producer does so when delivery reports follow a fatal error.


@contextmanager
def unwrapping_system_errors() -> Iterator[None]:
    try:
        yield
    except SystemError as error:
        if isinstance(cause := _unwrapped(error), KafkaException):
            raise cause from None
        raise


def _unwrapped(error: BaseException | None) -> BaseException | None:
    while isinstance(error, SystemError):
        error = error.__cause__
    return error


# Fault: for a header name that is not UTF-8, which a broker accepts, the client builds a list with
# a hole, and using that list crashes the process. It raises only at the first call, and not always
# at once. So every record's headers are built here, before anything else sees the record.

INVALID_NAMES_HEADER = "partition-discovery.invalid-names"
_LONGEST_NAME = 64


def repair_headers(messages: list[Message]) -> None:
    rest = iter(messages)
    while length_hint(rest):
        try:
            # Through `map`, since an optimised call from Python skips the check for an error.
            deque(map(Message.headers, rest), maxlen=0)
        except (SystemError, UnicodeDecodeError) as error:
            if not isinstance(cause := _unwrapped(error), UnicodeDecodeError):
                raise
            _replace_invalid_names(messages[-length_hint(rest) - 1], cause.object)


def _replace_invalid_names(message: Message, first: bytes) -> None:
    """Put `?` for what is invalid, so that no name grows. The client reveals only the `first`."""
    pairs: Any = None
    with suppress(UnicodeDecodeError):  # From a client that keeps no list with holes.
        pairs = message.headers()
    headers, invalid = [], 0
    for pair in pairs or ():
        if len(gc.get_referents(pair)) == 2:  # This passes over a hole without touching it.
            headers.append(pair)
        else:
            name = b"?" if invalid else first
            text = name.decode(errors="surrogateescape").encode(errors="replace").decode()
            headers.append((text, pair[1]))
            invalid += 1
    note = first[:_LONGEST_NAME].decode(errors="backslashreplace")
    if not invalid:
        note += ", which cost the record its headers"
    elif invalid > 1:
        note += f" and {invalid - 1} more"
    message.set_headers([*headers, (INVALID_NAMES_HEADER, note.encode())])


# Fault: the client reports a failure of the user's `oauth_cb` after 10 s, and without its cause.

TokenCallback = Callable[[str | None], Any]

_TOKEN_TIMEOUT = 10.0


class TokenError(SourceError, TransientError):
    """Fails the first connection. A running worker waits for the token service instead."""


def with_first_token(callback: TokenCallback, config: str | None) -> TokenCallback:
    """Fetch a token now, and give a callback that hands it to the client as its first."""
    fetching = in_background(lambda: callback(config))
    if not wait([fetching], _TOKEN_TIMEOUT).done:
        raise TokenError(
            f"oauth_cb gave no token within {_TOKEN_TIMEOUT:g} s: check the token service"
        )
    if error := fetching.exception():
        time.sleep(1)  # So that no caller's retries flood the token service.
        # Without its text, where HTTP libraries tend to quote the request and its secret.
        raise TokenError(f"oauth_cb raised {type(error).__name__}: check the token service")
    match token := fetching.result():
        case (str(), int() | float(), *_) if isinstance(token, tuple):
            first = [token]
            return lambda config: first.pop() if first else callback(config)
    raise ConfigError("oauth_cb must return a tuple: the token, and its expiry in epoch seconds")
