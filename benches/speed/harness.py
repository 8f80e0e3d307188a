"""Timing contenders side by side.

Each module of this package has a `cases()` generator. A case is one job, and each contender is an
adapter: a function that does the whole job, from the user's arrays to the answer.
"""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

OURS = "consensio"


@dataclass(frozen=True)
class Case:
    work: str
    #: Adapters by name, with `OURS` first.
    contenders: dict[str, Callable[[], Any]]
    #: The objective that an adapter's answer reached. It is not timed.
    objective: Callable[[Any], float]
    #: The job's useful multiply-adds and the bytes that it must read, for the share of the peak.
    multiply_adds: float = 0
    bytes_read: float = 0
    #: The type of that arithmetic.
    dtype: str = "float64"


@dataclass(frozen=True)
class Result:
    seconds: float
    objective: float
    extra_megabytes: float


def measure(case, thread_counts, *, repeats=7, patience=4.0):
    """For each thread count, each contender's median time over interleaved repeats.

    A contender sits out further rounds once it has used `patience` seconds.
    """
    first = {threads: {} for threads in thread_counts}
    times = {threads: {name: [] for name in case.contenders} for threads in thread_counts}
    for threads in thread_counts:
        with threadpool_limits(threads):
            for name, adapter in case.contenders.items():
                start = time.perf_counter()
                answer, megabytes = with_peak_memory(adapter)
                seconds = time.perf_counter() - start
                first[threads][name] = Result(seconds, float(case.objective(answer)), megabytes)
    for threads in list(thread_counts) * repeats:
        with threadpool_limits(threads):
            for name, adapter in case.contenders.items():
                if first[threads][name].seconds + sum(times[threads][name]) < patience:
                    time.sleep(0.03)  # Lets the last contender's threads stop spinning.
                    start = time.perf_counter()
                    adapter()
                    times[threads][name].append(time.perf_counter() - start)
    return {
        threads: {
            name: replace(
                result, seconds=float(np.median(times[threads][name] or [result.seconds]))
            )
            for name, result in results.items()
        }
        for threads, results in first.items()
    }


def with_peak_memory(adapter):
    """The answer, and how far resident memory rose. This reads Linux's own counters."""

    def megabytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    return adapter(), megabytes("VmHWM") - before
