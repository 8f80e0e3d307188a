"""Frames as they come from files and queries, whose partitions differ between computations."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score

import consensio
from consensio import combiners, dask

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


def test_kfc_keeps_rows_with_their_targets_and_weights(frame, small_sample):
    # Rows of no weight have wild targets, so a weight beside the wrong row shows too.
    y = frame.target.where(frame.weight > 0, 1000.0)
    model = dask.KFCRegressor(**KFC).fit(frame[INPUTS], y, frame.weight)
    assert model.score(frame[INPUTS], y, frame.weight) > 0.99
    assert model.score(TABLE[INPUTS], TABLE.target, TABLE.weight) > 0.99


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


def test_k_means_sees_every_row_once(frame):
    table, settings = frame.compute(), {"init": TABLE[INPUTS][:3].to_numpy(), "max_iter": 3}
    spread = dask.BregmanKMeans(3, **settings).fit(frame[INPUTS], sample_weight=frame.weight)
    alone = consensio.BregmanKMeans(3, **settings).fit(table[INPUTS], sample_weight=table.weight)
    np.testing.assert_allclose(spread.cluster_centers_, alone.cluster_centers_)
    assert spread.inertia_ == pytest.approx(alone.inertia_)


def test_als_keeps_cells_with_their_confidence(frame):
    table, settings = frame.compute(), {"n_components": 1, "max_iter": 2, "random_state": 0}
    spread = dask.WeightedALS(**settings).fit(frame[INPUTS], confidence=frame[list("bca")])
    alone = consensio.WeightedALS(**settings).fit(table[INPUTS], confidence=table[list("bca")])
    np.testing.assert_allclose(spread.components_, alone.components_, rtol=1e-6)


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


def test_a_lazy_combiner_gets_the_inputs_of_its_own_rows(frame):
    model = combiners.MixCobra(random_state=0)
    model.fit(TABLE[["a", "b"]][:100], TABLE.target[:100], inputs=TABLE[["c"]][:100])
    found, table = dask.predict(model, frame[["a", "b"]], inputs=frame[["c"]]), frame.compute()
    expected = model.predict(table[["a", "b"]], inputs=table[["c"]])
    np.testing.assert_allclose(np.sort(found.compute()), np.sort(expected))


def test_rows_that_differ_in_each_computation(no_client, small_sample):
    def thinned(part):
        return part.sample(frac=np.random.default_rng().uniform(0.5, 1))

    frame = in_parts().map_partitions(thinned)
    model = dask.KFCRegressor(**KFC).fit(frame[INPUTS], frame.target)
    assert model.score(TABLE[INPUTS], TABLE.target) > 0.99


UNPAIRED = {
    "an array": lambda frame: TABLE.target.to_numpy(),
    "the column before the shuffle": lambda frame: in_parts().target,
    "another shuffle": lambda frame: in_parts().shuffle("key").target,
    "another merge": lambda frame: merged().target,
}


@pytest.mark.parametrize("target", UNPAIRED)
def test_a_target_from_outside_the_shuffle_is_refused(target, scheduler):
    frame = in_parts().shuffle("shop")
    with pytest.raises(ValueError, match=r"cannot be paired.*columns of one Dask frame"):
        dask.KFCRegressor(**KFC).fit(frame[INPUTS], UNPAIRED[target](frame))


def test_results_with_no_index_are_refused_after_a_shuffle(no_client):
    model, X = dask.KFCRegressor(**KFC).fit(TABLE[INPUTS], TABLE.target), merged()[INPUTS]
    cobra = dask.Cobra().fit(TABLE[INPUTS][:50], TABLE.target[:50])
    for method in (model.predict_interval, model.explain, cobra.neighbors):
        with pytest.raises(ValueError, match="persist X first"):
            method(X)
    X = X.persist()
    np.testing.assert_array_equal(model.predict_interval(X), model.predict_interval(X.compute()))


def test_a_target_that_from_pandas_did_not_sort_is_refused(no_client):
    table = TABLE.sample(frac=0.8, random_state=0)
    with pytest.raises(ValueError, match="from_pandas sorts"):
        dask.KFCRegressor(**KFC).fit(in_parts(table[INPUTS]), table.target)


def test_frames_that_are_cut_differently_pair_by_position(folder, no_client):
    X = dd.read_parquet(folder / "parquet", columns=INPUTS)
    for y in (in_parts(n_partitions=5).target, TABLE.target, TABLE.target.to_numpy()):
        assert dask.KFCRegressor(**KFC).fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("hold", [in_parts, lambda table: table, pl.from_pandas])
def test_dates_are_read_as_on_one_machine(hold, no_client, small_sample):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in TABLE.key]
    X = pd.DataFrame({"day": days, "a": TABLE.a})
    model = dask.KFCRegressor(**KFC).fit(hold(X), TABLE.key.to_numpy())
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
