"""Files that are cut, altered, oversized, forged or from a later release."""

import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy

import consensio
from consensio.io import file as _file
from consensio.io.file import pack
from tests.io import models
from tests.io.fuzz import fuzz

MEAN = "combiners.Mean"


@pytest.fixture(scope="module")
def content(cases):
    return models.as_file(cases["raw boost"][0])


def holding(node, **state):
    return {"instance": [MEAN, {"task": node, **state}]}


@pytest.mark.slow
def test_a_cut_or_lengthened_file_is_refused(content):
    ends = [0, 1, 7, 8, 9, *np.linspace(10, len(content) - 1, 30).astype(int)]
    for damaged in [*(content[:end] for end in ends), content + b"\0", b"\xff" * 8 + content[8:]]:
        with pytest.raises(ValueError, match="is damaged"):
            models.from_file(damaged)


def test_any_flipped_bit_is_refused(content):
    random = np.random.default_rng(0)
    for place in random.integers(len(content), size=300):
        damaged = bytearray(content)
        damaged[place] ^= 1 << random.integers(8)
        with pytest.raises(ValueError, match=r"is damaged|Upgrade"):
            models.from_file(damaged)


def test_other_files_are_refused():
    for other in pickle.dumps(consensio.BregmanKMeans()), safetensors.numpy.save({"a": np.ones(2)}):
        with pytest.raises(ValueError, match=r"not written by consensio\.save"):
            models.from_file(other)


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(_file, "FORMAT_VERSION", 99)
        content = pack({"a kind of entry to come": 1}, {})
    with pytest.raises(ValueError, match=r"format 99.*Upgrade consensio"):
        models.from_file(content)


def test_an_oversized_array_is_never_read(content, tmp_path):
    header = json.loads(content[8 : 8 + (length := int.from_bytes(content[:8], "little"))])
    end, size = len(content) - 8 - length, 2**33
    header["huge"] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
    text = json.dumps(header).encode()
    path = tmp_path / "model"
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[8 + length :])
    os.truncate(path, path.stat().st_size + size)
    with pytest.raises(ValueError, match="not of the size"):
        consensio.load(path)


def doubling(depth):
    return [holding(None), *(holding([{"same": level}] * 2) for level in range(depth))]


@pytest.mark.parametrize(
    ("document", "arrays", "fault"),
    [
        ({"instance": ["os.system", {}]}, {}, "no imported class"),
        ({"instance": ["dask.Client", {}]}, {}, "no imported class"),
        (holding(None, predict=1), {}, "replaces the method"),
        (holding(doubling(60)), {}, "too often"),
        (holding({"view": ["0", "|O"]}), {"0": np.ones(8, np.uint8)}, "malformed"),
        (holding({"view": ["0", "<U1"]}), {"0": np.full(4, 255, np.uint8)}, "not Unicode"),
        (holding({"array": "0"}), {"0": np.empty((2**40, 0))}, "not of the size"),
        (holding({"objects": [[2**40], []]}), {}, "reshape"),
        (holding({"range": [0, 2**40, 1]}), {}, "malformed"),
        (holding({"RandomState": {"tuple": ["MT19937", [0] * 624, 9999]}}), {}, "random state"),
        ([1, 2], {}, "no estimator"),
    ],
)
def test_a_forged_file_is_refused(document, arrays, fault):
    with pytest.raises(ValueError, match=fault):
        models.from_file(pack(document, arrays))


def test_a_flag_that_is_a_number_is_refused():
    state = {"sources": [0], "fills": [], "flags_missing": 2**40}
    with pytest.raises(ValueError, match="'flags_missing' of its Vectors is no bool"):
        models.from_file(pack({"instance": ["vectors", state]}, {}))


def test_endless_nesting_is_refused():
    with pytest.raises(ValueError, match="RecursionError"):
        models.from_file(safetensors.numpy.save({}, {"consensio": "[" * 100_000}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sales", "kfc classes", "kmeans", "raw local stack", "als"])
def test_forged_state_never_panics(cases, name):
    outcomes = fuzz(*cases[name], count=40)
    assert outcomes["refused"] and outcomes["failed"] + outcomes["answered"] > 15
