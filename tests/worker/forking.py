"""Handlers that start processes. As a program: `HANDLER HOW [OWN_HANDLER]`."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from signal import SIGINT, SIGTERM

from tests.support import wait_until
from tests.worker.handling import filled, worker_on

FORK = multiprocessing.get_context("fork")


def fork(child):
    if not (pid := os.fork()):
        try:
            child()
        except SystemExit as request:
            os._exit(request.code)
        finally:
            os._exit(99)
    return pid


def code_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def pools(batch):
    values = [record.value() for record in batch]
    with FORK.Pool(2) as pool:
        assert pool.map(bytes, values) == values
        pool.apply_async(time.sleep, [600])  # Only a SIGTERM ends this one.
    with ProcessPoolExecutor(1, FORK) as executor:
        assert list(executor.map(bytes, values)) == values
    with subprocess.Popen(["sleep", "600"]) as sleeper:
        sleeper.terminate()
    say(sleeper.returncode)


def terminate_at_once(_):
    codes = set()
    for _ in range(10):
        os.kill(pid := fork(lambda: time.sleep(2)), SIGTERM)
        codes.add(code_of(pid))
    say(*codes)


def show_handlers(_):
    def show():
        handlers = map(signal.getsignal, (SIGTERM, SIGINT))
        names = [getattr(h, "name", None) or getattr(h, "func", h).__name__ for h in handlers]
        say(*names, len(signal.pthread_sigmask(signal.SIG_BLOCK, ())))

    code_of(fork(show))
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())


def fork_beside_the_info_file(_):
    wait_until(lambda: any(Path(os.environ["PARTITION_DISCOVERY_RUN_DIR"]).glob("*.info")))
    say(*{code_of(fork(int)) for _ in range(30)})


def exit_with_7(*_):
    sys.exit(7)


def main(name, how, own_handler=None):
    async def run_async():
        if own_handler == "loop":
            asyncio.get_running_loop().add_signal_handler(SIGTERM, say, "heard")
        await worker.run_async(globals()[name], 4)

    signal.signal(SIGINT, signal.default_int_handler)
    if own_handler == "exit":
        signal.signal(SIGTERM, exit_with_7)
        os.register_at_fork(after_in_child=lambda: time.sleep(0.005))  # As some libraries do.
    cluster = filled(2, a=4)
    with worker_on(cluster, batch_size=1) as worker:
        if how == "async":
            asyncio.run(run_async())
        else:
            worker.run(globals()[name], int(how))
    assert set(cluster.committed("g").values()) == {2}


if __name__ == "__main__":
    main(*sys.argv[1:])
