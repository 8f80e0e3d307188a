"""Timing contenders side by side.

Each module of this package has a `cases()` generator. A case is one job, and each contender is an
adapter: a function that does the whole job, from the user's arrays to the answer.
"""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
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
    dtype: str = "float64"


@dataclass(frozen=True)
class Result:
    seconds: float
    objective: float
    extra_megabytes: float


def measure(case, threads, *, repeats=7, patience=6.0):
    """Each contender's median time over interleaved repeats.

    A contender sits out further rounds once it has used `patience` seconds.
    """
    times = {name: [] for name in case.contenders}
    first = {}
    with threadpool_limits(threads):
        for name, adapter in case.contenders.items():
            start = time.perf_counter()
            answer, megabytes = _with_peak_memory(adapter)
            first[name] = time.perf_counter() - start, case.objective(answer), megabytes
        for _ in range(repeats):
            for name, adapter in case.contenders.items():
                if first[name][0] + sum(times[name]) < patience:
                    time.sleep(0.03)  # Lets the last contender's threads stop spinning.
                    start = time.perf_counter()
                    adapter()
                    times[name].append(time.perf_counter() - start)
    return {
        name: Result(float(np.median(times[name] or [seconds])), float(objective), megabytes)
        for name, (seconds, objective, megabytes) in first.items()
    }


def _with_peak_memory(adapter):
    """The answer, and how far resident memory rose. This reads Linux's own counters."""

    def megabytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    return adapter(), megabytes("VmHWM") - before


def report(case, threads, results):
    print(f"\n{case.work}, {threads} thread{'s' * (threads > 1)}")
    for name, result in results.items():
        print(
            f"  {name:<28}{1000 * result.seconds:>11.2f} ms"
            f"{result.seconds / results[OURS].seconds:>9.2f}x"
            f"{result.extra_megabytes:>8.0f} MB   objective {result.objective:.8g}",
            flush=True,
        )
