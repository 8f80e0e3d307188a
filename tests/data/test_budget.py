"""A time limit that is sent to another process."""

import pickle
from types import SimpleNamespace

import pytest

from consensio._data import budget
from consensio._data.budget import Budget


@pytest.fixture
def set_clocks(monkeypatch):
    def set_to(monotonic, wall):
        clocks = SimpleNamespace(monotonic=lambda: monotonic, time=lambda: wall)
        monkeypatch.setattr(budget, "time", clocks)

    return set_to


@pytest.mark.parametrize("uptime", [3.0, 4990.0, 1e7])
@pytest.mark.parametrize("skew", [0.0, -3600.0])
def test_another_machine_gets_the_seconds_that_remain(set_clocks, uptime, skew):
    set_clocks(5000.0, 1e9)
    sent = pickle.dumps([Budget.after(60), Budget(4998.0), Budget()])
    set_clocks(uptime, 1e9 + skew)
    running, passed, unlimited = pickle.loads(sent)
    assert (running.remaining, passed.overrun, unlimited) == (60, 2, Budget())


def test_the_wait_for_a_worker_on_this_machine_counts(set_clocks):
    set_clocks(5000.0, 1e9)
    sent = pickle.dumps(Budget.after(60))
    set_clocks(5004.0, 1e9 + 4)
    assert pickle.loads(sent).remaining == 56
