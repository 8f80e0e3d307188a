"""The manual's page on the format names every tag and field, so a rename cannot go unnoticed."""

import dataclasses
import pickle
import pickletools
import re
from pathlib import Path

import pytest

from consensio._core.estimator import CLASSES, part, tag_of
from tests.io import models

PAGE = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
ROWS = re.findall(r"^\| (.*?) \| (.*) \|$", PAGE, re.MULTILINE)


def documented(name):
    rows = [text for names, text in ROWS if f"`{name}`" in names or names == "Any"]
    return set(re.findall(r"`(\w+)", " ".join(rows))) | {"sources", "_model"}


def test_every_part_is_documented():
    parts = {tag: kind for tag, kind in CLASSES.items() if dataclasses.is_dataclass(kind)}
    assert len(parts) > 50
    for tag in (tag for tag in parts if not tag.startswith(("format_", "example."))):
        assert f"`{tag}`" in PAGE
        assert {field.name for field in dataclasses.fields(parts[tag])} <= documented(tag), tag


def test_every_private_attribute_is_documented(cases):
    for model, *_ in cases.values():
        private = {name for name in vars(model) if name.startswith("_")}
        assert private <= documented(type(model).__name__), tag_of(model)


def test_neither_a_file_nor_a_pickle_names_a_module(cases):
    for name in cases.keys() - models.FOREIGN:
        assert b"consensio." not in models.as_file(cases[name][0])
        words = (word for _, word, _ in pickletools.genops(pickle.dumps(cases[name][0])))
        assert not [word for word in words if str(word).startswith("consensio.")], name


def test_a_tag_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="belongs to"):
        part("linear")(type("Impostor", (), {}))
