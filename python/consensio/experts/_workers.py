"""Python threads for libraries that release the GIL."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from consensio._core import serial_blas, thread_count


class _Threads(Executor):
    """A pool that still takes tasks after the main script has ended, unlike ThreadPoolExecutor."""

    def __init__(self, size: int, initializer: Callable[[], object] | None) -> None:
        self._size, self._initializer = size, initializer
        self._threads: list[threading.Thread] = []
        #: None tells one thread to end.
        self._tasks: queue.SimpleQueue[tuple[Future, Callable[[], object]] | None]
        self._tasks = queue.SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        self._tasks.put((future, partial(function, *args, **kwargs)))
        if len(self._threads) < self._size:
            self._threads.append(threading.Thread(target=self._work, name="consensio"))
            self._threads[-1].start()
        return future

    def _work(self) -> None:
        initializer = self._initializer
        while (task := self._tasks.get()) is not None:
            future, call = task
            if future.set_running_or_notify_cancel():
                try:
                    # It runs with the thread's first task, which then reports its errors.
                    if initializer is not None:
                        initializer()
                        initializer = None
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)

    def close(self, *, wait: bool) -> None:
        """Drop the tasks that have not started, and end the threads."""
        with contextlib.suppress(queue.Empty):
            while True:
                self._tasks.get_nowait()
        for _ in self._threads:
            self._tasks.put(None)
        if wait:
            for thread in self._threads:
                thread.join()


@contextlib.contextmanager
def workers(initializer: Callable[[], object] | None = None) -> Iterator[Executor]:
    """As many threads as the native core may use. A task must itself stay on one thread.

    The caller only waits, even for a single worker, and so answers Ctrl-C at once. Tasks that are
    running then finish by themselves, and the others never start.
    """
    executor = _Threads(thread_count(), initializer)
    try:
        with serial_blas:
            yield executor
        executor.close(wait=True)
    finally:
        executor.close(wait=False)
