"""K-means against scikit-learn, faiss, scikit-learn-intelex, superkmeans and kfc-procedure."""

import importlib.util
import warnings
from functools import partial

import faiss
import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler
from superkmeans import SuperKMeans

from benches.accuracy import tables
from benches.speed.harness import OURS, Case
from consensio import BregmanKMeans, pairwise_divergences
from consensio.cluster.fitting import plus_plus_seeds
from consensio.cluster.mixture import _EM
from consensio.cluster.points import Mixture, Points

SHAPES = [(200_000, 8, 8), (200_000, 32, 64), (50_000, 128, 256)]
RAGGED_SHAPES = [(199_999, 3, 5), (100_003, 21, 37)]
TABLES = [("diamonds", 8), ("diamonds", 64), ("hotel_rates", 32), ("budget_food", 16)]
EMBEDDINGS = [(40_000, 384, 400), (40_000, 256, 1000), (30_000, 768, 2000)]
ITERATIONS = 20
#: The default of superkmeans.
EMBEDDING_ITERATIONS = 10


def ours(X, start, max_iter=ITERATIONS, tol=0, **settings):
    model = BregmanKMeans(len(start), init=start, max_iter=max_iter, tol=tol, **settings).fit(X)
    return model.cluster_centers_, model.n_iter_


def scikit_learn(X, start, max_iter=ITERATIONS, tol=0, kind=cluster.KMeans, **settings):
    model = kind(len(start), init=start, n_init=1, max_iter=max_iter, tol=tol, **settings).fit(X)
    return model.cluster_centers_, model.n_iter_


def intelex(X, start):
    from sklearnex.cluster import KMeans

    # oneDAL has its own pool, which threadpoolctl cannot reach.
    return scikit_learn(X, start, kind=partial(KMeans, n_jobs=faiss.omp_get_max_threads()))


def faiss_kmeans(X, start):
    """It works in float32 whatever it is given."""
    model = faiss.Kmeans(X.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start.astype(np.float32))
    return model.centroids, len(model.obj)


def kfc_procedure(X, start, divergence):
    from kfc_procedure.core.clustering.bregman import BregmanKMeans
    from kfc_procedure.core.clustering.divergences.base import BregmanDivergenceFactory

    own = BregmanDivergenceFactory.create({"itakura_saito": "is"}.get(divergence, divergence))
    model = BregmanKMeans(len(start), divergence=own, n_init=1, max_iter=ITERATIONS, tol=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, init=start).cluster_centers_, ITERATIONS


def euclidean_inertia(X, centers):
    _, distances = pairwise_distances_argmin_min(X.astype(float), centers.astype(float))
    return distances @ distances


def after_all_iterations(objective):
    """A contender that stopped early would look fast."""

    def checked(answer):
        centers, n_iter = answer
        if n_iter != ITERATIONS:
            raise RuntimeError(f"stopped after {n_iter} of {ITERATIONS} iterations")
        return objective(centers)

    return checked


def lloyd_cases():
    for n_rows, n_columns, k in SHAPES + RAGGED_SHAPES:
        for dtype in ("float64", "float32"):
            X = np.random.default_rng(0).normal(size=(n_rows, n_columns)).astype(dtype)
            contenders = {
                OURS: partial(ours, algorithm="lloyd"),
                "scikit-learn": scikit_learn,
                "faiss": faiss_kmeans,
            }
            if importlib.util.find_spec("sklearnex"):
                contenders["scikit-learn-intelex"] = intelex
            yield Case(
                f"Lloyd, {n_rows:,} x {n_columns} x {k}, {dtype}",
                {name: partial(fit, X, X[:k]) for name, fit in contenders.items()},
                after_all_iterations(partial(euclidean_inertia, X)),
                # One more pass labels the rows by the final centres.
                multiply_adds=(ITERATIONS + 1) * X.size * k,
                bytes_read=(ITERATIONS + 1) * X.nbytes,
                # With this many centres, float64 rows are screened in float32.
                dtype="float32" if n_columns * k >= 200 else dtype,
            )


def whole_fit_cases():
    for name, k in TABLES:
        X = StandardScaler().fit_transform(tables.encode(tables.load_frame(name)[0]))
        start, _ = cluster.kmeans_plusplus(X, k, random_state=0)
        job = {"X": X, "start": start, "max_iter": 300, "tol": 1e-4}
        yield Case(
            f"Whole fit, {name}, k = {k}",
            {
                OURS: partial(ours, **job),
                "consensio, lloyd": partial(ours, **job, algorithm="lloyd"),
                "consensio, pruned": partial(ours, **job, algorithm="pruned"),
                "scikit-learn, Lloyd": partial(scikit_learn, **job),
                "scikit-learn, Elkan": partial(scikit_learn, **job, algorithm="elkan"),
            },
            lambda answer, X=X: euclidean_inertia(X, answer[0]),
        )


def embeddings(n_rows, n_columns):
    """Unit vectors around 200 topics, whose variance falls off as a power law along random axes."""
    random = np.random.default_rng(0)
    topics = random.normal(size=(200, n_columns))
    rows = topics[random.integers(200, size=n_rows)] + random.normal(size=(n_rows, n_columns))
    axes = np.linalg.qr(random.normal(size=(n_columns, n_columns)))[0]
    rows = (rows / np.sqrt(np.arange(1, n_columns + 1))) @ axes
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def super_kmeans(X, k):
    return SuperKMeans(
        k,
        X.shape[1],
        hierarchical=False,
        iters=EMBEDDING_ITERATIONS,
        sampling_fraction=1.0,
        max_points_per_cluster=len(X),
        early_termination=False,
        n_threads=faiss.omp_get_max_threads(),
    ).train(X)


def faiss_from_random_rows(X, k):
    counts = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.Kmeans(X.shape[1], k, niter=EMBEDDING_ITERATIONS, **counts)
    model.train(X)
    return model.centroids


def from_random_rows(kind, X, k):
    model = kind(k, init="random", n_init=1, max_iter=EMBEDDING_ITERATIONS, tol=0, random_state=0)
    return model.fit(X).cluster_centers_


def embedding_cases():
    """superkmeans takes no start, so each contender draws its own rows."""
    contenders = {
        OURS: partial(from_random_rows, BregmanKMeans),
        "superkmeans": super_kmeans,
        "faiss": faiss_from_random_rows,
        "scikit-learn": partial(from_random_rows, cluster.KMeans),
    }
    for n_rows, n_columns, k in EMBEDDINGS:
        X = embeddings(n_rows, n_columns)
        yield Case(
            f"Embeddings, {n_rows:,} x {n_columns} x {k:,}",
            {name: partial(fit, X, k) for name, fit in contenders.items()},
            partial(euclidean_inertia, X),
        )


def our_em(X, start):
    """BregmanMixture takes no start, so this is its fit less the seeding."""
    points = Points(X, "euclidean")
    survey = points.survey()
    em = _EM(points, survey, points.origin(survey))
    return em.run(Mixture(start, np.ones(len(start)), 2.0), ITERATIONS, 0).mixture.means


def scikit_learn_em(X, start):
    k = len(start)
    given = {"means_init": start, "weights_init": np.ones(k) / k, "precisions_init": np.ones(k)}
    model = GaussianMixture(k, covariance_type="spherical", max_iter=ITERATIONS, tol=0, **given)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X).means_


def mixture_cases():
    for n_rows, n_columns, k in [(100_000, 8, 8), (30_000, 32, 32), (10_000, 128, 16)]:
        X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
        yield Case(
            f"EM, {n_rows:,} x {n_columns} x {k}",
            {OURS: partial(our_em, X, X[:k]), "scikit-learn": partial(scikit_learn_em, X, X[:k])},
            partial(euclidean_inertia, X),
        )


def our_seeds(X, k):
    points = Points(X, "euclidean")
    survey = points.survey()
    return plus_plus_seeds(points, survey, points.origin(survey), k, 0)


def seeding_cases():
    for n_rows, n_columns, k in SHAPES:
        X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
        yield Case(
            f"Seeding, {n_rows:,} x {n_columns} x {k}",
            {
                OURS: partial(our_seeds, X, k),
                "scikit-learn": lambda X=X, k=k: cluster.kmeans_plusplus(X, k, random_state=0)[0],
            },
            partial(euclidean_inertia, X),
        )


def divergence_cases():
    n_rows, n_columns, k = SHAPES[0]
    X = np.random.default_rng(0).uniform(0.05, 0.95, size=(n_rows, n_columns))
    for divergence in ("gkl", "itakura_saito", "logistic"):
        yield Case(
            f"Lloyd under {divergence}, {n_rows:,} x {n_columns} x {k}",
            {
                OURS: partial(ours, X, X[:k], divergence=divergence, algorithm="lloyd"),
                "consensio, euclidean": partial(ours, X, X[:k], algorithm="lloyd"),
                "kfc-procedure": partial(kfc_procedure, X, X[:k], divergence),
            },
            after_all_iterations(
                lambda c, d=divergence: pairwise_divergences(X, c, d).min(axis=1).sum()
            ),
        )


def cases():
    yield from lloyd_cases()
    yield from whole_fit_cases()
    yield from embedding_cases()
    yield from seeding_cases()
    yield from mixture_cases()
    yield from divergence_cases()
