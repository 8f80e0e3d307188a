"""State that stays on the workers between the many short passes of a fit.

A pass through the scheduler's task machinery costs tens of milliseconds. So each partition's state
is an actor, which Dask neither spills nor moves, and a pass is one message to each worker.
"""

import asyncio
import contextlib
import operator
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

import dask
import distributed
import numpy as np

from consensio._core.estimator import aligned
from consensio._core.threads import thread_count
from consensio.dask.blocks import Result
from consensio.dask.partitions import Attempt, Merge, Partitions, attempt, merge_attempts, outcome
from consensio.dask.scheduler import on_threads

#: Consecutive partitions: the first, and one past the last.
Span = tuple[int, int]

_MAX_REBUILDS = 4
# Seconds to wait for a lost worker's replacement, before the others take on its rows.
_RESTART_WAIT = 10

# This process's actors. Dask drops one when its driver is done with it, or has gone.
_HOLDERS: "weakref.WeakValueDictionary[tuple[str, int, int], _Holder]" = (
    weakref.WeakValueDictionary()
)


class _Holder:
    def __init__(self, state: object, first_row: int) -> None:
        # The lock is needed because a retried pass may start while the first attempt still runs.
        self._state, self._first_row, self._lock = state, first_row, threading.Lock()

    def visit(self, work: Callable[..., Result], arguments: tuple[object, ...]) -> Attempt[Result]:
        if self._state is None or isinstance(self._state, Exception):
            return self._state
        with self._lock:
            return attempt(lambda: work(self._state, *arguments), self._first_row)


def _hold(name: str, index: int, first_row: int, task: Callable, *inputs: object) -> _Holder:
    holder = _Holder(task(*inputs), first_row)
    _HOLDERS[name, id(distributed.get_worker()), index] = holder
    return holder


def _merge_span(results: dict[Span, Attempt[Result]], span: Span, merge: Merge[Result]) -> None:
    """Merge the complete subtrees of a fixed binary tree, so placement cannot affect rounding."""
    start, stop = span
    if span not in results and stop - start > 1:
        halves = (start, (start + stop) // 2), ((start + stop) // 2, stop)
        for half in halves:
            _merge_span(results, half, merge)
        if all(half in results for half in halves):
            results[span] = merge_attempts(merge, *map(results.pop, halves))


async def _visit_worker(
    name: str,
    n_partitions: int,
    job: tuple[Callable[..., Result], tuple[object, ...], Merge[Result]],
    dask_worker: distributed.Worker,
) -> dict[Span, Attempt[Result]]:
    work, arguments, merge = aligned(job)
    found = {index: _HOLDERS.get((name, id(dask_worker), index)) for index in range(n_partitions)}
    own = {(index, index + 1): holder for index, holder in found.items() if holder}
    run = partial(asyncio.get_running_loop().run_in_executor, dask_worker.executor)
    visits = (run(holder.visit, work, arguments) for holder in own.values())
    results = dict(zip(own, await asyncio.gather(*visits), strict=True))
    _merge_span(results, (0, n_partitions), merge)
    return results


class Resident:
    """The state `make(block, *arguments)` of each partition, kept until the `with` block ends.

    `spread` gives each worker an equal run of partitions, whose results merge into few messages.
    Otherwise a state stays where its rows are.
    """

    def __init__(
        self, partitions: Partitions, make: Callable[..., object], *arguments: object, spread: bool
    ) -> None:
        self._partitions, self._client, self._spread = partitions, partitions.client, spread
        self._share_make, self._name = partial(partitions.share, make, *arguments), uuid.uuid4().hex
        self._size = len(partitions.lengths)
        self._actors: dict[int, distributed.Future] = {}
        self._local: list[_Holder] = []
        self._n_rebuilds = 0

    def __enter__(self) -> Self:
        if self._client:
            self._build(np.arange(self._size), set())
        else:
            make = self._share_make()
            tasks = [self._partitions.task(index, make) for index in range(self._size)]
            states = dask.compute(*tasks, scheduler=on_threads)
            self._local = list(map(_Holder, states, self._partitions.starts))
        return self

    def __exit__(self, *exception: object) -> None:
        self._actors, self._local = {}, []

    def _build(self, indices: np.ndarray, busy: set[str]) -> None:
        """Create an actor for each of these partitions, and wait for them.

        With `spread`, they go to the workers that hold no actor yet (not in `busy`), if any.
        """
        assert self._client is not None
        while not (threads := self._client.nthreads()):
            # An adaptive cluster starts a worker only for a task.
            self._client.submit(int, pure=False).result()
        self._n_workers = len(threads)
        workers = sorted(threads.keys() - busy or threads)
        lengths = self._partitions.lengths[indices]
        middles = (np.cumsum(lengths) - lengths / 2) / lengths.sum()
        shares = np.cumsum([threads[worker] for worker in workers])
        owners, make = np.searchsorted(shares / shares[-1], middles), self._share_make()
        for owner in np.unique(owners):
            own = indices[owners == owner].tolist()
            holds = [
                self._partitions.task(
                    index, make, partial(_hold, self._name, index, self._partitions.starts[index])
                )
                for index in own
            ]
            place = {"workers": [workers[owner]], "allow_other_workers": True}
            actors = self._client.compute(holds, actors=True, **(place if self._spread else {}))
            self._actors.update(zip(own, actors, strict=True))
        distributed.wait([self._actors[index] for index in indices])

    def reduce(
        self,
        work: Callable[..., Result],
        *arguments: object,
        merge: Merge[Result] = operator.add,
        restore: Callable[[], None] = lambda: None,
    ) -> Result:
        """Merge `work(state, *arguments)`, which must be safe to call twice.

        Lost states are made again, and then `restore` may bring them up to date.
        """
        whole, earlier_rebuilds = (0, self._size), self._n_rebuilds
        while True:
            by_worker = self._visit(work, arguments, merge)
            results = {span: one for own in by_worker.values() for span, one in own.items()}
            _merge_span(results, whole, merge)
            if whole in results:
                # Restore the count rather than zero it, so that a successful pass inside `restore`
                # does not reset the retry limit of the outer pass.
                self._n_rebuilds = earlier_rebuilds
                return outcome(results[whole])
            if self._n_rebuilds == _MAX_REBUILDS:
                failed = (one.exception() for one in self._actors.values() if one.status == "error")
                raise next(failed, RuntimeError("Workers keep dying. Give them more memory."))
            self._n_rebuilds += 1
            self._replace(results, {worker for worker, own in by_worker.items() if own})
            restore()

    def _visit(
        self, work: Callable[..., Result], arguments: tuple[object, ...], merge: Merge[Result]
    ) -> dict[str, dict[Span, Attempt[Result]]]:
        if self._client is None:
            visits = {
                ("visit", index): (partial(holder.visit, work, arguments),)
                for index, holder in enumerate(self._local)
            }
            results = on_threads(visits, list(visits), thread_count())
            return {"": {(index, index + 1): one for index, one in enumerate(results)}}
        job = work, arguments, merge
        replies = self._client.run(_visit_worker, self._name, self._size, job, on_error="return")
        for reply in replies.values():
            # An OSError is taken for a lost worker, whose states `reduce` then rebuilds.
            if isinstance(reply, Exception) and not isinstance(reply, OSError):
                raise reply
        return {worker: aligned(own) for worker, own in replies.items() if isinstance(own, dict)}

    def _replace(self, answered: Iterable[Span], busy: set[str]) -> None:
        assert self._client is not None
        present = [index for span in answered for index in range(*span)]
        with contextlib.suppress(TimeoutError):
            self._client.wait_for_workers(self._n_workers, timeout=_RESTART_WAIT)
        self._build(np.setdiff1d(np.arange(self._size), present), busy)
