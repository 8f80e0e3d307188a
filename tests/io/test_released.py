"""What earlier releases offered and saved still works."""

import importlib
import inspect
import json
import lzma
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn.base import clone

from tests.io import models

HERE = Path(__file__).parent
API = json.loads((HERE / "released-api.json").read_text())
RECORDS = {
    f"{path.name.removesuffix('-models.pickle.xz')}, {name}": entry | {"name": name}
    for path in sorted(HERE.glob("format-*-models.pickle.xz"))
    for name, entry in pickle.loads(lzma.decompress(path.read_bytes())).items()
}
# `.ci/check-records` installs each of these in turn, and names it in REQUIRED_SCIKIT_LEARN.
VERSIONS = sorted({entry["scikit-learn"] for entry in RECORDS.values()} - {None})


def unpickled(entry):
    if (version := entry["scikit-learn"]) not in (None, sklearn.__version__):
        stop = pytest.fail if version == os.environ.get("REQUIRED_SCIKIT_LEARN") else pytest.skip
        stop(f"it holds objects of scikit-learn {version}, and {sklearn.__version__} is installed")
    return pickle.loads(entry["model"])


def assert_same_answers(model, query, keywords, expected):
    keywords = {name: models.as_given(table) for name, table in keywords.items()}
    found = models.answers(model, models.as_given(query), keywords)
    clone(model)  # Fails if a parameter was added with no upgrade.
    for method, values in expected.items():
        if values.dtype.kind == "f":
            # Processors differ in their rounding.
            np.testing.assert_allclose(found[method], values, 1e-5, 1e-6, err_msg=method)
        else:
            np.testing.assert_array_equal(found[method], values, err_msg=method)


@pytest.mark.parametrize("name", RECORDS)
def test_a_saved_model_answers_as_it_did_and_can_be_saved_again(name):
    entry = RECORDS[name]
    model = unpickled(entry)
    for opened in (model, pickle.loads(pickle.dumps(model))):
        assert_same_answers(opened, entry["query"], entry["keywords"], entry["answers"])
        assert models.fitted_attributes(opened) >= set(entry["attributes"])


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDS)
def test_a_model_file_answers_as_the_model_did(name):
    """Format 1 had no model files, so its pickles are converted, unless they hold scikit-learn."""
    entry = RECORDS[name]
    if not (content := entry.get("file")):
        model = unpickled(entry)
        if entry["scikit-learn"] or entry["name"] == "own divergence":
            with pytest.raises(TypeError, match=r"it is (a sklearn\.|the function exp).*joblib"):
                models.as_file(model)
            return
        content = models.as_file(model)
    opened = models.from_file(content)
    assert_same_answers(opened, entry["query"], entry["keywords"], entry["answers"])


def test_the_models_that_fixed_format_1_answer_as_they_did():
    saved = lzma.decompress((HERE / "format-1.pickle.xz").read_bytes())
    for case in pickle.loads(saved).values():
        assert_same_answers(*case)


@pytest.mark.slow
def test_no_fitted_attribute_has_gone(cases):
    for entry in RECORDS.values():
        if entry["name"] != "neural" or "neural" in cases:
            fitted = models.fitted_attributes(cases[entry["name"]][0])
            assert fitted >= set(entry["attributes"]), entry["name"]


def test_every_name_on_the_api_page_is_pinned():
    page = (HERE.parents[1] / "docs" / "api.md").read_text()
    assert set(re.findall(r"^::: (\S+)", page, re.MULTILINE)) == set(API)


@pytest.mark.parametrize("name", API)
def test_no_name_or_parameter_has_gone(name):
    """Parameters before a "*" can be passed by position, so they also keep their places."""
    module, _, attribute = name.rpartition(".")
    public = getattr(importlib.import_module(module), attribute)
    for method, released in API[name].items():
        function = getattr(public, method) if method else public
        parameters = inspect.signature(function).parameters.values()
        positional, _, by_name = (part.split() for part in released.partition("*"))
        places = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert places[: len(positional)] == positional, method
        assert set(by_name) <= {p.name for p in parameters}, method
