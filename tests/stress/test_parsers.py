"""Garbled numbers, dates and lists. `python -m tests.stress.test_parsers 5000` tries more."""

import sys
import warnings

import numpy as np
import pytest

from consensio._data.encoding import RawTable, fit_encoder
from tests.stress.refusals import clear_refusal

SPELLINGS = [
    *("#.### €", "R$ #.###,##", "(##)", "##%", "#.#k", "<##", "#e###", "## bhp", "#h ##m", "##:##"),
    *("##:##:##.#", "2#/0#/20##", "#.#.##", "0#Mar20##", "Sep-##", "19## Q#", "20##年0#月1#日"),
    *(
        "20##-0#-1#T1#:##:00+0#:00",
        "# März ####",
        "#:## PM",
        "(#, ##]",
        "##-##",
        "a#;b#",
        "[#, #.#]",
    ),
    *("20##0#1#", "P#DT#H", "####-W##", "1# Jan 20## 1#:## CET"),
]
NOISE = [*" .,:;-+/%()[]<>eETZ0٣²½\\'\"\0\ud800", "9" * 40, "inf", "nan", "0000", "e999", "+99:99"]


def garbled(spelling, share, random):
    letters = [str(random.integers(10)) if one == "#" else one for one in spelling]
    while random.random() < share:
        place = random.integers(len(letters) + 1)
        letters[place : place + random.integers(2)] = [NOISE[random.integers(len(NOISE))]]
    return "".join(letters)


def check(seed):
    """A column is read as finite numbers, whatever its batch. Only garbled ones may be refused."""
    random, spelling = np.random.default_rng(seed), SPELLINGS[seed % len(SPELLINGS)]
    share = (0, 0.03, 0.3)[seed // len(SPELLINGS) % 3]
    old = [{"x": garbled(spelling, share, random)} for _ in range(60)]
    new = [{"x": garbled(spelling, 0.6, random)} for _ in range(30)]
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        clear_refusal(["Column 'x'"], must_succeed=not share),
    ):
        encoder, values = fit_encoder(RawTable.read(old))
        assert np.isfinite(values).all()
        with clear_refusal(["Column 'x'"], must_succeed=False):
            whole = encoder.transform(new)
            assert np.isfinite(whole).all()
            np.testing.assert_array_equal(whole[:3], encoder.transform(new[:3]))


@pytest.mark.parametrize("spelling", range(len(SPELLINGS)))
def test_garbled_text_is_read_or_refused_by_name(spelling):
    for turn in range(3):
        check(spelling + turn * len(SPELLINGS))


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        check(seed)
