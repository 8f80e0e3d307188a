"""How many threads the native core, and BLAS and OpenMP beside it, may use."""

import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

import threadpoolctl

from consensio._consensio_native import __version__

# No computation can use more threads, and a mistyped limit must not exhaust the process.
_MAX_THREADS = 256

_limit: int | None = None
_alone = contextvars.ContextVar("consensio_alone", default=False)


def thread_count() -> int:
    """The size of the native pool, for a call made now."""
    return 1 if _alone.get() else min(_limit or _default_count(), _MAX_THREADS)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Run this Python thread's native calls serially. Other Python threads are not affected."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def _default_count() -> int:
    for variable in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP takes a list, with one entry for each level of nesting.
        value = os.environ.get(variable, "").partition(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return int(value)
    return _usable_cores(os.getpid())


@functools.cache
def _usable_cores(process: int) -> int:
    """The number of cores. It is cached by process, as joblib reads the CPU quota from disk."""
    import joblib

    return joblib.cpu_count()


class _Controller(threadpoolctl.LibController):
    user_api = internal_api = "consensio"
    filename_prefixes = ("_consensio_native",)

    def get_num_threads(self) -> int:
        return _limit or _default_count()

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        # threadpoolctl ends a limit by restoring the old count, so the default means no limit.
        _limit = None if num_threads == _default_count() else max(int(num_threads), 1)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)


def _is_per_thread(library: threadpoolctl.LibController) -> bool:
    """Whether threadpoolctl's limit on this BLAS holds only for the thread that sets it."""
    on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return on_openmp or library.internal_api == "mkl"


class _SerialBlas(contextlib.ContextDecorator):
    """Limits BLAS to one thread, so that its rounding does not depend on the number of cores.

    A library with one setting for the process stays limited while any Python thread is inside.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._restore_shared: Callable[[], None] = lambda: None
        self._own = threading.local()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    @functools.cached_property
    def _libraries(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def _limit(self, *, per_thread: bool) -> Callable[[], None]:
        """Limit the libraries of one kind, and return the function that undoes it."""
        chosen = [
            one for one in self._libraries.lib_controllers if _is_per_thread(one) == per_thread
        ]
        before = [one.get_num_threads() for one in chosen]

        def set_all(counts: list[int]) -> None:
            # threadpoolctl lets only one thread set OpenBLAS until one of its `with` blocks ends.
            # So the counts are set inside such a block, which itself limits no library.
            with self._libraries.select(user_api=[]).limit():
                for library, count in zip(chosen, counts, strict=True):
                    library.set_num_threads(count)

        if not chosen:
            return lambda: None
        set_all([1] * len(chosen))
        return functools.partial(set_all, before)

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restore_shared = self._limit(per_thread=False)
            self._inside += 1
            stack = vars(self._own).setdefault("stack", [])
            stack.append(None if stack else self._limit(per_thread=True))

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if restore := self._own.stack.pop():
                restore()
            self._inside -= 1
            if not self._inside:
                self._restore_shared()


serial_blas = _SerialBlas()


def serial_openmp() -> contextlib.AbstractContextManager[object]:
    """Limit OpenMP to one thread in this Python thread, since more would hang in a forked child."""
    return _openmp_libraries().limit(limits=1)


@functools.cache
def _openmp_libraries() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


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
                    # The initializer runs with the first task, so that a future reports its errors.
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
                if task := self._tasks.get_nowait():
                    task[0].cancel()
        for _ in self._threads:
            self._tasks.put(None)
        if wait:
            for thread in self._threads:
                thread.join()


@contextlib.contextmanager
def workers(initializer: Callable[[], object] | None = None) -> Iterator[Executor]:
    """Yield a pool of `thread_count()` threads. Each task must itself be single-threaded.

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
