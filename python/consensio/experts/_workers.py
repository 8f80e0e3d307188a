"""Python threads for libraries that release the GIL."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from consensio._core import serial_blas, thread_count


@contextlib.contextmanager
def workers(initializer: Callable[[], object] | None = None) -> Iterator[ThreadPoolExecutor]:
    """As many threads as the native core may use. A task must itself stay on one thread.

    The caller only waits, even for a single worker, and so answers Ctrl-C at once. Tasks that are
    running then finish by themselves, and the others never start.
    """
    executor = ThreadPoolExecutor(thread_count(), "consensio", initializer)
    try:
        with serial_blas:
            yield executor
        executor.shutdown(cancel_futures=True)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
