"""Freeing two kinds of object that confluent-kafka 2.16 never lets go of.

Its C code keeps one reference too many to each described topic's id, which for a hundred topics
is a gigabyte a day, and to the error inside each exception that it raises.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException, __version__
from confluent_kafka.admin import TopicDescription

# Elsewhere an extra reference might be an honest one, and freeing its object would crash.
_LEAKS = str(__version__).startswith("2.16.") and sys.implementation.name == "cpython"


def take_id(topic: TopicDescription) -> str:
    """The topic's id as text. The description no longer has it afterwards."""
    text = str(topic.topic_id)
    _free([vars(topic).pop("topic_id")])
    return text


@contextmanager
def expected_to_fail() -> Iterator[None]:
    """Suppress a `KafkaException` from the client."""
    try:
        yield
    except KafkaException as exception:
        errors, exception.args = list(exception.args), ()
        _free(errors)


def _free(sole_holder: list[object]) -> None:
    # In a release without the leak it has no more references than a new object, and is left alone.
    suspect, new = sole_holder.pop(), object()
    if _LEAKS and sys.getrefcount(suspect) == sys.getrefcount(new) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(suspect))
