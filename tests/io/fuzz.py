"""Files that are wrong inside yet have a right checksum, and the queries that follow them.

`python -m tests.io.fuzz 300` tries that many on every case, with memory held to 4 GB.
"""

import collections
import copy
import faulthandler
import json
import resource
import sys
import warnings

import numpy as np

from consensio._core.estimator import CLASSES
from consensio.io.document import Writer
from consensio.io.file import pack
from tests.io import models

ODD_VALUES = [None, True, -1, 0, 1, 3, 2**27, 2**31, 2**40, 2**70, 0.5, 1e308, "", "x", [], [[]]]
ODD_NODES = [{"float": "nan"}, {"same": 0}, {"array": "0"}, {"array": "1"}, {}, {"tuple": []}]


def slots(node):
    """Every (container, key) of a document."""
    if isinstance(node, list | dict):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            yield from slots(node[key])


def pick(options, random):
    return options[random.integers(len(options))]


def alter_document(document, random):
    every = list(slots(document))
    (parent, key), (other, other_key) = pick(every, random), pick(every, random)
    if random.random() < 0.15:
        del parent[key]
    elif isinstance(parent[key], str) and parent[key] in CLASSES:
        parent[key] = pick(sorted(CLASSES), random)
    else:
        odd = pick([*ODD_VALUES, *ODD_NODES, *[other[other_key]] * 5], random)
        parent[key] = copy.deepcopy(odd)


def altered_array(array, random):
    array = np.atleast_1d(array).copy()
    match random.integers(7):
        case 0:
            return array[: random.integers(len(array) + 1)]
        case 1:
            return array[..., : random.integers(array.shape[-1] + 1)]
        case 2:
            return pick([array.ravel(), array.T, array[None], np.repeat(array, 2, 0)], random)
        case 3:
            return array.astype(pick(["f4", "f8", "i8", "u2", "?"], random))
        case 4:
            return np.full_like(array, np.array(pick([0, -1, np.nan, np.inf, 2**30], random)))
    raw = array.reshape(-1).view(np.uint8)
    if len(raw) and array.dtype != bool:
        raw[random.integers(len(raw), size=3)] = random.integers(256, size=3)
    return array


def forged_files(model, count, random):
    writer = Writer()
    text = json.dumps(writer.write(model, "model"))
    for _ in range(count):
        document, arrays = json.loads(text), dict(writer.arrays)
        if arrays and random.random() < 0.5:
            name = pick(list(arrays), random)
            arrays[name] = np.ascontiguousarray(altered_array(arrays[name], random))
        else:
            alter_document(document, random)
        yield pack(document, arrays)


def outcome(content, query, keywords):
    """A panic is no `Exception`, and so passes through, as does a lack of memory."""
    try:
        model = models.from_file(content)
    except ValueError:
        return "refused"
    try:
        models.answers(model, query, keywords)
    except MemoryError:
        raise
    except Exception:
        return "failed"
    return "answered"


def fuzz(model, query, keywords, count, seed=0):
    with warnings.catch_warnings(action="ignore"):
        files = forged_files(model, count, np.random.default_rng(seed))
        return collections.Counter(outcome(content, query, keywords) for content in files)


if __name__ == "__main__":
    cases = models.every_case()
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    for name in sorted(cases.keys() - models.FOREIGN):
        faulthandler.dump_traceback_later(int(sys.argv[1]), exit=True)
        print(name, dict(fuzz(*cases[name], int(sys.argv[1]), seed=1)), flush=True)
