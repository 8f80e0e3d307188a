"""`save` and `load`, on sound models and files."""

import datetime
import os
import pickle
import stat
import struct
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold
from sklearn.utils import Bunch

import consensio
from consensio import ConsensusRegressor, KFCBoostClassifier, KFCBoostRegressor, combiners
from consensio._core.folds import SPLITTERS, SavedSplitter
from tests.io import models

REOPEN = """
import pickle, sys
from pathlib import Path
sys.modules["lightgbm"] = None
import consensio
from tests.io.models import answers

folder = Path(sys.argv[1])
queries = pickle.loads((folder / "queries").read_bytes())
found = {name: answers(consensio.load(folder / name), *queries[name]) for name in queries}
(folder / "answers").write_bytes(pickle.dumps(found))
"""


def reopened(model):
    return models.from_file(models.as_file(model))


@pytest.mark.slow
def test_our_models_give_the_same_bits_in_a_process_without_lightgbm(cases, tmp_path):
    ours = {name: case for name, case in cases.items() if name not in models.FOREIGN}
    for name, (model, *_) in ours.items():
        consensio.save(model, tmp_path / name)
        assert b"sklearn." not in (tmp_path / name).read_bytes()
    (tmp_path / "queries").write_bytes(pickle.dumps({k: case[1:] for k, case in ours.items()}))
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", REOPEN, tmp_path], cwd=root, check=True)
    found = pickle.loads((tmp_path / "answers").read_bytes())
    np.testing.assert_equal(found, {name: models.answers(*case) for name, case in ours.items()})


def test_a_loaded_model_is_saved_as_the_same_bytes(cases):
    for name in cases.keys() - models.FOREIGN:
        content = models.as_file(cases[name][0])
        assert models.as_file(models.from_file(content)) == content, name


def test_experts_still_share_one_encoder():
    experts = [(name, KFCBoostRegressor(max_iter=2)) for name in "ab"]
    model = reopened(ConsensusRegressor(experts, combiner="mean").fit(models.GAPPY, models.VALUES))
    first, second = model.named_estimators_.values()
    assert first._model.encoder is second._model.encoder is model._model.encoder
    assert first._rounds.scaling is second._rounds.scaling


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, float("inf"), float("nan"), "\ud800é", b"\0\xff"],
        {1: (2, [3]), ("a", None): {"array": "0"}, Decimal("1.10"): range(2, 9, 3)},
        [datetime.date(2020, 2, 29), datetime.datetime(1, 1, 1, tzinfo=datetime.UTC)],
        [np.float32(0.1), np.str_("a"), np.str_(""), np.True_, np.datetime64("2020", "Y")],
        np.array([["a", "😀b"]]),
        np.array([b"a", b"bc"]),
        np.array(["NaT", "2020-01-01"], "datetime64[ns]"),
        np.array([[None, (1, 2)], ["a", 1.5]], object),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(12).reshape(3, 4)[::-2, 1::2],
        [np.empty((0, 3), np.float32), np.empty(0, "U3"), np.array(3)],
        Bunch(a=1),
    ],
    ids=ascii,
)
def test_plain_data_comes_back_as_it_was(value):
    found = reopened(combiners.Mean(task=value)).task
    assert repr(found) == repr(value)
    assert not isinstance(value, np.ndarray) or np.isfortran(found) == np.isfortran(value)


def test_a_loaded_model_can_be_fitted_again_as_the_first_was():
    labels = np.array([datetime.date(2020, 1, 1 + code) for code in models.CODES])
    groups, random = np.arange(90) // 3, np.random.RandomState(3)
    model = KFCBoostClassifier(max_iter=5, cv=GroupKFold(3, shuffle=True), random_state=random)
    twin = reopened(model.fit(models.X, labels, groups=groups))
    np.testing.assert_array_equal(twin.predict(models.X), model.predict(models.X))
    first, second = (clone(one).fit(models.X, labels, groups=groups) for one in (model, twin))
    np.testing.assert_array_equal(first.predict_proba(models.X), second.predict_proba(models.X))


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_splitter_keeps_its_arguments(name):
    splitter = SPLITTERS[name](*[[0, 1]] * (name == "PredefinedSplit"))
    assert repr(SavedSplitter.of(splitter).build()) == repr(splitter)


class Mine(KFCBoostRegressor):
    pass


@pytest.mark.parametrize(
    ("expert", "part"),
    [(Ridge(), "a sklearn.linear_model._ridge.Ridge"), (Mine(max_iter=2), "a tests.*Mine")],
)
def test_a_foreign_expert_is_refused_by_name(expert, part, tmp_path):
    model = ConsensusRegressor([("mine", expert)], combiner="mean").fit(models.X, models.VALUES)
    with pytest.raises(TypeError, match=rf"\['mine'\].*it is {part}.*joblib or skops"):
        consensio.save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_every_foreign_case_is_refused(cases):
    for name in models.FOREIGN:
        with pytest.raises(TypeError, match="joblib or skops"):
            models.as_file(cases[name][0])
    with pytest.raises(TypeError, match="not a Ridge"):
        models.as_file(Ridge())


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    consensio.save(combiners.Mean(), path := tmp_path / "model")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model"):
        consensio.save(combiners.Vote(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert isinstance(consensio.load(path), combiners.Mean)


def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    consensio.save(combiners.Vote(), link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert isinstance(consensio.load(str(path)), combiners.Vote)


ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def acl_with_reader(user):
    """Linux's encoding of u::rw-, u:user:r--, g::---, m::r--, o::---."""
    entries = (1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except (AttributeError, OSError):
        pytest.skip(f"this file system has no {name}")


def access(path):
    status = os.stat(path)
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@pytest.fixture
def shared_file(tmp_path):
    """A file that only its owner and another group may read. Under root, its owner differs too."""
    (path := tmp_path / "model").write_bytes(b"old")
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    elif groups := set(os.getgroups()) - {path.stat().st_gid}:
        os.chown(path, -1, min(groups))
    else:
        pytest.skip("this user has only one group")
    return path


def test_saving_over_a_file_keeps_its_owner_and_group(shared_file):
    before = access(shared_file)
    consensio.save(combiners.Vote(), shared_file)
    assert access(shared_file) == before
    assert isinstance(consensio.load(shared_file), combiners.Vote)


def test_the_draft_is_never_more_readable_than_the_file(shared_file):
    seen, group = set(), shared_file.stat().st_gid

    def look(frame, event, function):
        if event == "c_return":
            seen.update(access(draft)[1:] for draft in shared_file.parent.glob(".*"))

    sys.setprofile(look)
    try:
        consensio.save(combiners.Vote(), shared_file)
    finally:
        sys.setprofile(None)
    assert {(gid, mode) for gid, mode in seen if mode & 0o077} == {(group, 0o640)}


def test_a_group_that_cannot_be_kept_is_refused_if_it_has_rights_of_its_own(
    shared_file, monkeypatch
):
    def refuse(*arguments):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "fchown", refuse)
    with pytest.raises(PermissionError, match=r"group.*remove the file first.*model"):
        consensio.save(combiners.Vote(), shared_file)
    assert [path.read_bytes() for path in shared_file.parent.iterdir()] == [b"old"]
    shared_file.chmod(0o644)
    consensio.save(combiners.Vote(), shared_file)
    assert isinstance(consensio.load(shared_file), combiners.Vote)


@pytest.mark.parametrize("name", [ACL, "user.stage"])
def test_saving_over_a_file_keeps_its_acl_and_attributes(name, tmp_path):
    (path := tmp_path / "model").touch(0o600)
    set_attribute(path, name, value := acl_with_reader(1234))
    consensio.save(combiners.Vote(), path)
    assert os.getxattr(path, name) == value


def test_only_a_new_file_inherits_the_acl_of_its_directory(tmp_path):
    (old := tmp_path / "old").touch(0o640)
    set_attribute(tmp_path, DEFAULT_ACL, acl_with_reader(1234))
    for path in (old, new := tmp_path / "new"):
        consensio.save(combiners.Vote(), path)
    assert ACL not in os.listxattr(old)
    assert ACL in os.listxattr(new)


def test_a_hard_link_keeps_the_old_model(tmp_path):
    consensio.save(combiners.Mean(), path := tmp_path / "model")
    (backup := tmp_path / "backup").hardlink_to(path)
    consensio.save(combiners.Vote(), path)
    assert isinstance(consensio.load(backup), combiners.Mean)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("kind", ["S_IFIFO", "S_IFSOCK", "S_IFCHR", "S_IFDIR"])
def test_what_is_not_a_regular_file_is_refused_and_left_alone(kind, linked, tmp_path):
    path = node = tmp_path / "node"
    try:
        node.mkdir() if kind == "S_IFDIR" else os.mknod(node, getattr(stat, kind) | 0o600)
    except PermissionError:
        pytest.skip("this user cannot make such a file")
    if linked:
        (path := tmp_path / "link").symlink_to(node)
    with pytest.raises(OSError, match="Give the path of a regular file"):
        consensio.save(combiners.Vote(), path)
    with pytest.raises(OSError, match="Give the path of a regular file"):
        consensio.load(path)
    assert stat.S_IFMT(node.stat().st_mode) == getattr(stat, kind)
    assert set(tmp_path.iterdir()) == {node, path}


def test_a_wrong_path_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        consensio.load(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match="nowhere/model"):
        consensio.save(combiners.Mean(), tmp_path / "nowhere" / "model")
