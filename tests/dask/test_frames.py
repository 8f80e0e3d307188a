"""Frames as they come from files and queries, whose partitions differ between computations."""

import datetime
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score

import consensio
from consensio import combiners, dask
from consensio.dask.pairing import pair
from consensio.dask.partitions import Partitions

N_ROWS, INPUTS = 1200, ["a", "b", "c"]
random = np.random.default_rng(0)
TABLE = pd.DataFrame(random.uniform(0.1, 0.9, (N_ROWS, 12)), columns=list("abcdefghijkl")).assign(
    target=lambda t: 3 * t.a - 2 * t.b + t.c,
    label=lambda t: (t.target > 1).astype(int),
    weight=lambda t: (t.a > 0.3) * t.b,
    row=np.arange(N_ROWS),
    key=random.permutation(N_ROWS),
    shop=random.integers(40, size=N_ROWS),
)
SHOPS = pd.DataFrame({"shop": range(40), "rent": random.random(40)})
KFC = {"n_clusters": (2,), "n_draws": 1, "divergences": ["euclidean"], "random_state": 0}


def in_parts(table=TABLE, n_partitions=4):
    return dd.from_pandas(table, npartitions=n_partitions)


def merged():
    return in_parts().merge(in_parts(SHOPS, 3), on="shop", broadcast=False)


def filtered(frame):
    # This empties the first partitions, and thins the others.
    return frame[(frame.row >= 350) & (frame.d > 0.3)]


SOURCES = {
    "parquet": lambda folder: dd.read_parquet(folder / "parquet"),
    "csv": lambda folder: dd.read_csv(folder / "*.csv"),
    "filter": lambda folder: filtered(dd.read_parquet(folder / "parquet")),
    "merge": lambda folder: merged(),
    "filtered merge": lambda folder: (frame := merged())[frame.rent > 0.2],
    "shuffle": lambda folder: in_parts().shuffle("shop"),
    "set_index": lambda folder: dd.read_parquet(folder / "parquet").set_index("shop"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    in_parts(n_partitions=12).to_parquet(folder / "parquet", compute_kwargs={"scheduler": "sync"})
    for part in range(3):
        TABLE[part::3].to_csv(folder / f"{part}.csv", index=False)
    return folder


@pytest.fixture(params=SOURCES)
def frame(request, folder, scheduler):
    return SOURCES[request.param](folder)


@pytest.mark.slow
def test_kfc_keeps_rows_with_their_targets_and_weights(frame, small_sample):
    # Rows of no weight have wild targets, so a weight beside the wrong row shows too.
    y = frame.target.where(frame.weight > 0, 1000.0)
    model = dask.KFCRegressor(**KFC).fit(frame[INPUTS], y, frame.weight)
    assert model.score(frame[INPUTS], y, frame.weight) > 0.99
    assert model.score(TABLE[INPUTS], TABLE.target, TABLE.weight) > 0.99


@pytest.mark.slow
def test_boosting_keeps_rows_with_their_targets_weights_and_groups(frame, small_sample):
    settings, X = {"max_iter": 8, "learning_rate": 0.8, "random_state": 0}, frame[INPUTS]
    y = frame.target.where(frame.weight > 0, 1000.0)
    model = dask.KFCBoostRegressor(**settings).fit(X, y, frame.weight, groups=frame.key)
    classifier = dask.KFCBoostClassifier(**settings).fit(X, frame.label)
    found = frame.assign(
        value=model.predict(X),
        median=model.predict_quantiles(X)[0.5],
        guess=classifier.predict(X),
        log_odds=classifier.decision_function(X),
    ).compute()
    assert r2_score(found.target, found.value, sample_weight=found.weight) > 0.98
    assert r2_score(found.target, found["median"], sample_weight=found.weight) > 0.98
    assert np.mean(found.guess == found.label) > 0.95
    np.testing.assert_array_equal(found.log_odds > 0, found.guess)


@pytest.mark.slow
def test_k_means_sees_every_row_once(frame):
    table, settings = frame.compute(), {"init": TABLE[INPUTS][:3].to_numpy(), "max_iter": 3}
    spread = dask.BregmanKMeans(3, **settings).fit(frame[INPUTS], sample_weight=frame.weight)
    alone = consensio.BregmanKMeans(3, **settings).fit(table[INPUTS], sample_weight=table.weight)
    np.testing.assert_allclose(spread.cluster_centers_, alone.cluster_centers_)
    assert spread.inertia_ == pytest.approx(alone.inertia_)


@pytest.mark.slow
def test_als_keeps_cells_with_their_confidence(frame):
    table, settings = frame.compute(), {"n_components": 1, "max_iter": 2, "random_state": 0}
    spread = dask.WeightedALS(**settings).fit(frame[INPUTS], confidence=frame[list("bca")])
    alone = consensio.WeightedALS(**settings).fit(table[INPUTS], confidence=table[list("bca")])
    np.testing.assert_allclose(spread.components_, alone.components_, rtol=1e-6)


@pytest.mark.slow
def test_the_combiners_keep_rows_with_their_targets(frame):
    table = frame.compute()
    cobra = dask.Cobra(max_reference=8, random_state=0)
    cobra.fit(frame[["target"]] * 2, frame.target, groups=frame.key)
    expected = r2_score(table.target, cobra.predict(table[["target"]] * 2))
    assert cobra.score(frame[["target"]] * 2, frame.target) == pytest.approx(expected)
    assert expected > 0.9
    spread = dask.FactorPool(max_iter=1).fit(frame[INPUTS], frame.label)
    alone = combiners.FactorPool(max_iter=1).fit(table[INPUTS], table.label)
    np.testing.assert_allclose(
        spread.predict_proba(table[INPUTS]), alone.predict_proba(table[INPUTS]), atol=1e-5
    )


@pytest.mark.slow
def test_lazy_results_stay_with_their_rows(frame):
    X = TABLE[INPUTS]
    line, logit = LinearRegression().fit(X, TABLE.target), LogisticRegression().fit(X, TABLE.label)
    clusters = consensio.BregmanKMeans(2, random_state=0).fit(X)
    found = frame.assign(
        value=dask.predict(line, frame[INPUTS]),
        probability=dask.predict_proba(logit, frame[INPUTS])[1],
        distance=dask.transform(clusters, frame[INPUTS])["bregmankmeans0"],
    ).compute()
    assert sorted(found.index) == sorted(frame.compute().index)
    np.testing.assert_allclose(found.value, found.target, atol=1e-9)
    np.testing.assert_allclose(found.probability, logit.predict_proba(found[INPUTS])[:, 1])
    np.testing.assert_allclose(found.distance, clusters.transform(found[INPUTS])[:, 0])


@pytest.mark.slow
def test_a_lazy_combiner_gets_the_inputs_of_its_own_rows(frame):
    model = combiners.MixCobra(random_state=0)
    model.fit(TABLE[["a", "b"]][:100], TABLE.target[:100], inputs=TABLE[["c"]][:100])
    table = frame.assign(
        value=dask.predict(model, frame[["a", "b"]], inputs=frame[["c"]])
    ).compute()
    np.testing.assert_allclose(table.value, model.predict(table[["a", "b"]], inputs=table[["c"]]))


def test_rows_that_differ_in_each_computation(no_client, small_sample):
    def thinned(part):
        return part.sample(frac=np.random.default_rng().uniform(0.5, 1))

    frame = in_parts().map_partitions(thinned)
    model = dask.KFCRegressor(**KFC).fit(frame[INPUTS], frame.target)
    assert model.score(TABLE[INPUTS], TABLE.target) > 0.99


def by_tasks(key):
    return in_parts().shuffle(key, shuffle_method="tasks")


def reordered(part):
    return part.sample(frac=1, random_state=0).reset_index(drop=True)


UNSORTED = TABLE.sample(frac=1, random_state=0)
UNPAIRED = {
    "an array": lambda frame: (in_parts(UNSORTED), UNSORTED.target.to_numpy()),
    "a list": lambda frame: (in_parts(UNSORTED), UNSORTED.target.tolist()),
    "a Dask array": lambda frame: (frame, da.from_array(TABLE.target.to_numpy())),
    "a pandas column": lambda frame: (in_parts(), TABLE.target),
    "beside rows in memory": lambda frame: (UNSORTED.reset_index(), in_parts(UNSORTED).target),
    "persisted apart": lambda frame: (frame[INPUTS].persist(), frame.target.persist()),
    "only X persisted": lambda frame: (frame[INPUTS].persist(), frame.target),
    "before the shuffle": lambda frame: (frame, in_parts().target),
    "another merge": lambda frame: (frame, merged().target),
    "two shuffles by tasks": lambda frame: (by_tasks("shop"), by_tasks("key").target),
    "another filter": lambda frame: (frame[frame.row < 600], frame.target[frame.row >= 600]),
    "a function of partitions": lambda frame: (frame.map_partitions(reordered), frame.target),
    "a sum with other rows": lambda frame: (frame, frame.target + frame.a[frame.a > 0.5]),
}


@pytest.mark.parametrize("case", UNPAIRED)
def test_a_target_from_elsewhere_is_refused_before_any_work(case, scheduler, monkeypatch):
    frame, y = UNPAIRED[case](in_parts().shuffle("shop"))
    monkeypatch.delattr("dask.compute")
    with pytest.raises(ValueError, match=r"X and y cannot be paired.*columns of one Dask frame"):
        dask.KFCRegressor(**KFC).fit(frame[INPUTS], y)


def test_every_argument_with_an_entry_a_row_is_checked(no_client):
    frame, other = in_parts(), in_parts(UNSORTED[["a", "label"]])
    X, y = frame[INPUTS], frame.label
    boost, clusters = dask.KFCBoostClassifier(max_iter=1), dask.BregmanKMeans(2)
    mix = combiners.MixCobra().fit(TABLE[INPUTS][:50], TABLE.a[:50], inputs=TABLE[["a"]][:50])
    calls = [
        lambda: boost.fit(X, y, groups=other.label),
        lambda: dask.WeightedALS(1).fit(X, confidence=np.ones((N_ROWS, 3))),
        lambda: dask.predict(mix, X, inputs=other[["a"]]),
    ]
    for model in (boost, clusters, dask.Cobra(task="regression"), dask.FactorPool(max_iter=1)):
        model.fit(TABLE[INPUTS][:50], TABLE.label[:50])
        calls += [partial(call, X, y, sample_weight=other.a) for call in (model.fit, model.score)]
    for call in calls:
        with pytest.raises(ValueError, match="cannot be paired"):
            call()


DERIVED = {
    "ufuncs": lambda f: (np.sqrt(f[INPUTS]), np.log(np.maximum(f.key, f.key) + 1)),
    "comparisons": lambda f: (f.drop(columns="target"), (f.target > 1) & ~f.shop.isin([1, 2])),
    "assign": lambda f: (f.assign(z=f.a * f.b)[["z", "c"]].astype("float32"), 1 - f.target),
    "reductions": lambda f: (f[INPUTS] - f[INPUTS].mean(), f.target / f.target.std()),
    "across columns": lambda f: (f.loc[:, "a":"c"].fillna(0), f[INPUTS].sum(axis=1)),
    "positions": lambda f: (f.iloc[:, :3].rename(columns=str.upper), f.iloc[:, 4].clip(0.2, 0.7)),
    "text": lambda f: (f.select_dtypes("float"), f.shop.astype(str).str.len()),
    "dummies": lambda f: (dd.get_dummies(f[["a", "shop"]].categorize("shop")), f.a.round(1)),
    "a new index": lambda f: (f.reset_index(drop=True), f.label.map({0: 5, 1: 7}, meta=(0, int))),
}


@pytest.mark.slow
@pytest.mark.parametrize("n_partitions", [1, 4])
@pytest.mark.parametrize("case", DERIVED)
def test_row_wise_expressions_of_one_frame_are_paired(case, n_partitions, no_client):
    frame = in_parts(n_partitions=n_partitions).shuffle("shop")
    X, y = DERIVED[case](frame)
    rows = Partitions(X, y=y, row=frame.row).take(np.arange(N_ROWS))
    order = np.argsort(rows.row_arrays["row"].to_numpy())
    expected_X, expected_y = (one.compute() for one in DERIVED[case](in_parts()))
    np.testing.assert_allclose(rows.row_arrays["y"].iloc[order], expected_y)
    found_X = rows.X.iloc[order][expected_X.columns]
    np.testing.assert_allclose(found_X.astype(float), expected_X.astype(float), atol=1e-12)


@pytest.mark.slow
def test_a_frame_that_was_persisted_whole_and_its_predictions_are_paired(scheduler):
    frame = merged().persist()
    distances = dask.BregmanKMeans(4, random_state=0).fit(frame[INPUTS]).transform(frame[INPUTS])
    assert dask.KFCRegressor(**KFC).fit(distances, frame.a).score(distances, frame.a) > 0.9


def test_only_the_columns_in_use_are_read_and_only_once(no_client):
    read = []

    def load(part, columns=None):
        read.append(columns)
        return TABLE[part::2][columns or TABLE.columns]

    frame = dd.from_map(load, [0, 1], meta=TABLE[:0])
    X = frame.assign(z=frame.a * frame.b).drop(columns="target")[["z", "c"]]
    for block in pair(X, {"y": np.log(frame.d)}).blocks:
        block.compute()
    assert read == [list("abcd")] * 2


@pytest.mark.slow
@pytest.mark.parametrize("hold", [in_parts, lambda table: table, pl.from_pandas])
def test_named_columns_are_no_features(hold, no_client, small_sample):
    whole, X = hold(TABLE[["label", *INPUTS, "weight", "key"]]), TABLE[INPUTS]
    names = {"y": "label", "sample_weight": "weight", "groups": "key"}
    arrays = {name: TABLE[column] for name, column in names.items()}
    for model in (
        dask.KFCBoostClassifier(max_iter=3, random_state=0),
        dask.Cobra(max_reference=8, task="classification", random_state=0),
        dask.FactorPool(max_iter=1),
    ):
        expected = clone(model).fit(X, **arrays).predict_proba(X)
        model.fit(whole, **names)
        assert list(model.feature_names_in_) == INPUTS
        score = model.score(hold(TABLE[["label", *INPUTS]]), "label")
        assert score == pytest.approx(np.mean(model.predict(X) == TABLE.label))
        np.testing.assert_allclose(model.predict_proba(whole), expected, atol=1e-5)


def test_k_means_takes_the_name_of_its_weights(no_client):
    whole = in_parts()[["weight", *INPUTS]]
    settings = {"n_clusters": 2, "init": TABLE[INPUTS][:2].to_numpy()}
    model = dask.BregmanKMeans(**settings).fit(whole, sample_weight="weight")
    alone = consensio.BregmanKMeans(**settings).fit(TABLE[INPUTS], sample_weight=TABLE.weight)
    for X in (whole, whole[INPUTS]):
        np.testing.assert_allclose(model.transform(X), alone.transform(TABLE[INPUTS]))
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        assert model.score(X) == pytest.approx(alone.score(TABLE[INPUTS]))
    assert model.score(whole, sample_weight="weight") == pytest.approx(-alone.inertia_)


@pytest.mark.parametrize("labels", [[0, 1, 2], [("x", "a"), ("x", "b"), ("y", "")]])
def test_a_name_may_be_any_label(labels, no_client):
    table = TABLE[INPUTS].set_axis(pd.Index(labels), axis=1)
    rows = Partitions(in_parts(table), 1, y=labels[2]).take(np.arange(N_ROWS))
    np.testing.assert_array_equal(rows.X, TABLE[["a", "b"]])
    np.testing.assert_array_equal(rows.row_arrays["y"], TABLE.c)
    with pytest.raises(ValueError, match="y='c' names a column, but X has no column 'c'"):
        Partitions(in_parts(table), y="c")


@pytest.mark.parametrize("inputs", ["c", ["c"]])
def test_inputs_may_be_named(inputs, no_client):
    X, y = TABLE[["a", "b"]], TABLE.target
    model = combiners.MixCobra(random_state=0).fit(X[:100], y[:100], inputs=TABLE[["c"]][:100])
    found = dask.predict(model, in_parts()[INPUTS], inputs=inputs)
    np.testing.assert_allclose(found, model.predict(X, inputs=TABLE[["c"]]))
    cobra = dask.Cobra(max_reference=8).fit(in_parts()[INPUTS], in_parts().target, inputs=inputs)
    assert cobra.n_features_in_ == 2


def as_array(columns):
    return columns.to_dask_array(lengths=True)


UNPAIRED_ARRAYS = {
    "a shuffle each": lambda f: (as_array(f[INPUTS]), as_array(f.target)),
    "arrays persisted apart": lambda f: (f[INPUTS].values.persist(), f.target.values.persist()),
    "frames persisted apart": lambda f: (f[INPUTS].persist().values, f.target.persist().values),
    "by tasks": lambda f: (by_tasks("shop")[INPUTS].values, by_tasks("key").target.values),
    "sorted": lambda f: (2 * as_array(in_parts(UNSORTED[INPUTS])), UNSORTED.target.to_numpy()),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", UNPAIRED_ARRAYS)
def test_arrays_from_frames_in_different_orders_are_refused(case, scheduler):
    with pytest.raises(ValueError, match=r"cannot be paired.*persist that whole frame"):
        dask.KFCRegressor(**KFC).fit(*UNPAIRED_ARRAYS[case](in_parts().shuffle("shop")))


@pytest.mark.slow
def test_arrays_from_one_frame_pair_by_position(folder, scheduler):
    both = merged()[[*INPUTS, "target"]].values
    pairs = [(both[:, :3], both[:, 3])]
    for frame in (merged().persist(), dd.read_parquet(folder / "parquet")):
        pairs.append((frame[INPUTS].values - np.ones(3), frame.target.values))
    for X, y in pairs:
        assert dask.KFCRegressor(**KFC).fit(X, y).score(X, y) > 0.99


def test_results_with_no_index_are_refused_after_a_shuffle(no_client):
    model, X = dask.KFCRegressor(**KFC).fit(TABLE[INPUTS], TABLE.target), merged()[INPUTS]
    cobra = dask.Cobra().fit(TABLE[INPUTS][:50], TABLE.target[:50])
    for method in (model.predict_interval, model.explain, cobra.neighbors):
        with pytest.raises(ValueError, match="persist X first"):
            method(X)
    X = X.persist()
    np.testing.assert_array_equal(model.predict_interval(X), model.predict_interval(X.compute()))


@pytest.mark.parametrize("hold", [in_parts, lambda table: table, pl.from_pandas])
def test_dates_are_read_as_on_one_machine(hold, no_client, small_sample):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in TABLE.key]
    X = pd.DataFrame({"day": days, "a": TABLE.a})
    model = dask.KFCRegressor(**KFC).fit(hold(X.assign(key=TABLE.key)), "key")
    assert list(model.columns_.kind) == ["date", "number"]
    assert model.score(X, TABLE.key) > 0.99


def test_polars_frames_work_or_say_what_to_pass(no_client):
    X, settings = pl.from_pandas(TABLE[INPUTS]), {"n_clusters": 2, "random_state": 0}
    spread, alone = (
        dask.BregmanKMeans(**settings).fit(X),
        consensio.BregmanKMeans(**settings).fit(X),
    )
    np.testing.assert_array_equal(spread.labels_, alone.labels_)
    np.testing.assert_array_equal(dask.predict(alone, X), alone.labels_)
    with pytest.raises(TypeError, match="Collect it"):
        spread.fit(X.lazy())


def test_a_series_gets_the_advice_of_one_machine(no_client):
    model = consensio.BregmanKMeans(2, random_state=0).fit(TABLE[["a"]])
    with pytest.raises(ValueError, match=r"Pass a DataFrame|2-dimensional"):
        dask.transform(model, in_parts().a).compute()
