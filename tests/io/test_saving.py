import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io

import consensio
from consensio import BregmanKMeans
from consensio._core import estimator as _estimator
from tests.io import models
from tests.io.models import as_file, from_file

HERE = Path(__file__).parent
REOPEN = """
import pickle, sys
from pathlib import Path
import joblib, skops.io
from tests.io.models import answers

folder = Path(sys.argv[1])
queries = pickle.loads((folder / "queries").read_bytes())
trusted = skops.io.get_untrusted_types(file=folder / "skops")
opened = [
    pickle.loads((folder / "pickle").read_bytes()),
    joblib.load(folder / "joblib"),
    joblib.load(folder / "joblib", mmap_mode="r"),
    skops.io.load(folder / "skops", trusted=trusted),
]
found = [{name: answers(each[name], *queries[name]) for name in queries} for each in opened]
(folder / "answers").write_bytes(pickle.dumps(found))
"""


@pytest.mark.slow
def test_every_model_gives_the_same_answers_in_a_new_process(cases, tmp_path):
    fitted = {name: model for name, (model, *_) in cases.items()}
    (tmp_path / "queries").write_bytes(pickle.dumps({k: case[1:] for k, case in cases.items()}))
    (tmp_path / "pickle").write_bytes(pickle.dumps(fitted))
    joblib.dump(fitted, tmp_path / "joblib")
    skops.io.dump(fitted, tmp_path / "skops")
    subprocess.run([sys.executable, "-c", REOPEN, tmp_path], cwd=HERE.parents[1], check=True)
    expected = {name: models.answers(*case) for name, case in cases.items()}
    for found in pickle.loads((tmp_path / "answers").read_bytes()):
        np.testing.assert_equal(found, expected)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(_estimator, "FORMAT_VERSION", 99)
        saved = pickle.dumps(BregmanKMeans(2).fit(models.X))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade consensio"):
        pickle.loads(saved)


def test_arrays_may_arrive_at_any_address():
    model, buffers = BregmanKMeans(2).fit(models.X), []
    saved = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    shifted = [memoryview(b"\0" + bytes(buffer))[1:] for buffer in buffers]
    reopened = pickle.loads(saved, buffers=shifted)
    np.testing.assert_array_equal(reopened.predict(models.X), model.labels_)


def test_metadata_travels_with_the_file_until_the_next_fit(tmp_path):
    model, path = (
        consensio.KFCBoostRegressor(max_iter=3).fit(models.X, models.VALUES),
        tmp_path / "m",
    )
    consensio.save(
        model, path, {"run": "é", "scores": {"rmse": np.float32(0.5), "n": np.arange(2)}}
    )
    loaded = from_file(as_file(consensio.load(path)))
    assert loaded.metadata_ == {"run": "é", "scores": {"rmse": 0.5, "n": [0, 1]}}
    assert from_file(as_file(loaded.fit(models.X, models.VALUES))).metadata_ == {}
    path.write_bytes(path.read_bytes().replace(b"rmse", b"loss"))
    with pytest.raises(ValueError, match="altered"):
        consensio.load(path)


@pytest.mark.parametrize(
    "metadata", [["a"], {1: "a"}, {"a": np.nan}, {"a": {"b"}}, {"a": [{2: 3}]}]
)
def test_metadata_that_json_would_change_is_refused(tmp_path, metadata):
    with pytest.raises((TypeError, ValueError), match="dict of JSON values"):
        consensio.save(consensio.BregmanKMeans(), tmp_path / "m", metadata)
    assert not list(tmp_path.iterdir())
