"""Exported models in onnxruntime, beside `predict`: `python -m benches.speed.exported [FOLDER]`."""

import ast
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from threadpoolctl import threadpool_limits

import consensio
from benches.accuracy import tables
from benches.accuracy.models import estimator


def session_of(exported):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def feeds(model, session, X):
    """The frame's columns, in the types that the graph takes."""
    kinds, given = dict(zip(model.columns_.name, model.columns_.kind, strict=True)), {}
    for one in session.get_inputs():
        column = X[one.name]
        if one.type == "tensor(string)":
            column = column.astype(object).fillna("").map(str).str.strip()
        elif kinds[one.name] == "date":
            column = (pd.to_datetime(column) - pd.Timestamp(0)).dt.total_seconds()
        else:
            column = pd.to_numeric(column, errors="coerce")
        given[one.name] = column.to_numpy(object if one.type == "tensor(string)" else float)
    return given


def spoiled(X):
    """With a missing value in 2% of the rows, and an unseen level in another 2%."""
    X, random = X.copy(), np.random.default_rng(0)
    texts = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    for names, value in (list(X), np.nan), (texts, "unseen"):
        for name in names:
            column = X[name].astype(object if name in texts else float)
            X[name] = column.mask(random.random(len(X)) < 0.02 / len(names), value)
    return X


def fitted_and_exported(data):
    """A refusal's cure is applied as its message spells it."""
    model = estimator(consensio, "Consensus", data)(random_state=0).fit(data.X, data.y)
    try:
        return model, consensio.to_onnx(model)
    except ValueError as error:
        cure = ast.literal_eval(str(error).rpartition("columns=")[2].rstrip("."))
        return model.set_params(columns=cure).fit(data.X, data.y), consensio.to_onnx(model)


def time_ratio(first, second, repeats):
    seconds = np.zeros((repeats, 2))
    for row in seconds:
        for place, call in enumerate([first, second]):
            start = time.process_time()
            call()
            row[place] = time.process_time() - start
    return np.divide(*np.median(seconds, axis=0))


def measure(data, model, exported):
    onnx.checker.check_model(exported, full_check=True)
    session, X = session_of(exported), spoiled(data.X_test)
    predict = getattr(model, "predict_proba", model.predict)
    given, expected = feeds(model, session, X), predict(X)
    errors = np.abs(session.run(None, given)[-1] - expected).reshape(len(X), -1).max(axis=1)
    row, record = {name: one[:1] for name, one in given.items()}, X[:1].to_dict("records")
    with tempfile.TemporaryDirectory() as folder:
        consensio.save(model, saved := Path(folder, "model"))
        size = exported.ByteSize() / saved.stat().st_size
    return {
        "rows that agree": np.mean(errors <= 0.001 * np.std(expected)),
        "one row": time_ratio(lambda: session.run(None, row), lambda: predict(record), 50),
        "batch": time_ratio(lambda: session.run(None, given), lambda: predict(X), 3),
        "size": size,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", consensio.TableWarning)
    folder = Path(sys.argv[1]) if sys.argv[1:] else None
    every = tables.in_folder(folder, None, "small") if folder else tables.untuned(None, "small")
    with threadpool_limits(1):
        rows = {data.name: measure(data, *fitted_and_exported(data)) for data in every}
    print(pd.DataFrame(rows).T.round(4).to_string())
