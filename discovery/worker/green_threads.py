"""Refusing a process in which gevent or eventlet has replaced the threads."""

import sys

from discovery.model.errors import ConfigError


def require_native_threads() -> None:
    """A source's blocking call would freeze every green thread, and their queues lose wake-ups."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("threading", "queue"))):
        library, call = "gevent", "gevent.monkey.patch_all(thread=False, queue=False)"
    elif eventlet and eventlet.is_monkey_patched("thread"):
        library, call = "eventlet", "eventlet.monkey_patch(thread=False)"
    else:
        return
    raise ConfigError(
        f"a worker needs real threads and queues, and would hang with those of {library}: "
        f"call {call} instead, or run the worker in a process of its own"
    )
