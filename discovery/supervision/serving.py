"""Running a handler of any kind, for the launchers that take one without knowing it."""

import inspect
from collections.abc import Callable
from typing import Any

from discovery.model.errors import DiscoveryError
from discovery.worker.worker import Worker


def serve(
    worker: Worker[Any],
    handler: Callable[..., Any],
    at_once: int,
    on_open: Callable[[], object] = lambda: None,
) -> None:
    """Open `worker`, run `handler` on up to `at_once` batches at a time, and close it.

    The handler is a plain or async function, or a class whose one instance is called instead.
    """
    if isinstance(handler, type):
        handler = handler()
    with worker:
        on_open()
        try:
            if any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__))):
                import asyncio

                asyncio.run(worker.run_async(handler, at_once))
            else:
                worker.run(handler, at_once)
        except DiscoveryError:
            raise
        except Exception as error:  # The run has logged its traceback.
            shard = worker.status().shard
            raise DiscoveryError(f"the handler of shard {shard} failed: {error!r}") from None
