"""The comparison as text, as a table and as a chart."""

import functools
import subprocess

import numpy as np
from matplotlib import pyplot

from benches.speed.harness import OURS


@functools.cache
def machine_peak():
    """One core's float64 multiply-adds a second, and the bytes a second that it reads."""
    command = ["cargo", "bench", "--quiet", "--bench", "peak"]
    return tuple(map(float, subprocess.check_output(command, text=True).split()))


def share_of_peak(case, seconds):
    """The least time that arithmetic or memory allows, over the time taken."""
    multiply_adds, bandwidth = machine_peak()
    multiply_adds *= 8 / np.dtype(case.dtype).itemsize
    bounds = {
        "arithmetic": case.multiply_adds / multiply_adds,
        "memory": case.bytes_read / bandwidth,
    }
    bound = max(bounds, key=bounds.get)
    return f"{bounds[bound] / seconds:.0%} of {bound}" if bounds[bound] else ""


def lead(results):
    """The fastest peer, and its time over ours."""
    peers = {name: result.seconds for name, result in results.items() if not name.startswith(OURS)}
    peer = min(peers, key=peers.get, default="")
    return peer, peers.get(peer, np.nan) / results[OURS].seconds


def print_contenders(case, threads, results):
    print(f"\n{case.work}, {threads} thread{'s' * (threads > 1)}")
    for name, result in results.items():
        print(
            f"  {name:<30}{1000 * result.seconds:>11.2f} ms"
            f"{result.seconds / results[OURS].seconds:>9.2f}x"
            f"{result.extra_megabytes:>8.0f} MB   objective {result.objective:.8g}",
            flush=True,
        )


def summarise(case, by_threads):
    """One row of the table. `by_threads` holds the results for each thread count, rising."""
    fewest, most = by_threads[min(by_threads)], by_threads[max(by_threads)]
    seconds = fewest[OURS].seconds
    return {
        "Work": case.work,
        "Our time (ms)": 1000 * seconds,
        "Fastest peer": lead(fewest)[0],
        **{f"Lead on {threads}": lead(results)[1] for threads, results in by_threads.items()},
        "Our gain from threads": seconds / most[OURS].seconds,
        "Share of peak": share_of_peak(case, seconds) if min(by_threads) == 1 else "",
    }


def print_table(rows):
    def as_text(value):
        if isinstance(value, str):
            return value
        return "" if np.isnan(value) else f"{value:.0f}" if value >= 100 else f"{value:#.3g}"

    print(
        "\nOne core: {:.3g} float64 multiply-adds and {:.3g} bytes a second\n".format(
            *machine_peak()
        )
    )
    for entries in [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print("|", " | ".join(map(as_text, entries)), "|")


def draw_chart(rows, path):
    rows = [row for row in rows if row["Fastest peer"]]
    figure, ax = pyplot.subplots(figsize=(10, 1 + 0.24 * len(rows)), layout="constrained")
    for column, marker in zip((c for c in rows[0] if c.startswith("Lead")), "oxs^", strict=False):
        label = column.replace("Lead on", "Threads:")
        ax.plot([row[column] for row in rows], range(len(rows)), marker, label=label)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_yticks(range(len(rows)), [row["Work"] for row in rows], fontsize=8)
    ax.set(xscale="log", xlabel="The fastest peer's time over ours", ylim=(len(rows), -1))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.3, which="both")
    ax.legend()
    figure.savefig(path, dpi=100)
