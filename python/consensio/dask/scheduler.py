"""Running on Dask's schedulers, which may otherwise shut down before a fit ends."""

import contextlib
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

import dask
import dask.threaded
import distributed

# This matches the interval at which Dask's scheduler checks whether it is idle.
_HEARTBEAT_SECONDS = 0.25


def current_client() -> distributed.Client | None:
    """The client that `dask.compute` would use."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def compute(*collections: object) -> tuple[Any, ...]:
    """Like `dask.compute`, but it also works after the main thread has ended."""
    threaded = dask.base.get_scheduler() in (None, dask.threaded.get)
    return dask.compute(*collections, scheduler=on_threads if threaded else None)


def on_threads(graph: Mapping, keys: Sequence, num_workers: int | None = None) -> Any:
    """Dask's threaded scheduler. Its tasks may run twice if the main thread ends meanwhile."""
    try:
        return dask.threaded.get(graph, keys, num_workers=num_workers)
    except RuntimeError as error:
        if "after interpreter shutdown" not in str(error):
            raise
    # Unlike the executors of `concurrent.futures`, this pool works until the process exits.
    with ThreadPool(num_workers or dask.config.get("num_workers", dask.system.CPU_COUNT)) as pool:
        return dask.threaded.get(graph, keys, pool=pool)


@contextlib.contextmanager
def keep_alive() -> Iterator[None]:
    """Submit empty tasks, since a scheduler's `idle_timeout` counts nothing else as activity.

    The scheduler sees neither the passes over resident rows nor the work of the driver.
    """
    if (client := current_client()) is None:
        yield
        return
    stopped = threading.Event()
    heartbeat = threading.Thread(target=_beat, args=(client, stopped), daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        stopped.set()
        heartbeat.join()


def _beat(client: distributed.Client, stopped: threading.Event) -> None:
    task = None
    while not stopped.wait(_HEARTBEAT_SECONDS) and client.status == "running":
        # A task that still waits for a worker counts as activity too.
        if task is None or task.done():
            task = client.submit(int, key="consensio-heartbeat-" + uuid.uuid4().hex)
