"""Weighted ALS with a confidence for each entry, beside implicit and batched NumPy.

implicit fits only zeros and ones, so the table holds hard votes and every contender minimises the
same loss. Ours is a whole `fit`, with its checks, its SVD start and one more pass for the last
loss. The peers start at random, and implicit is handed its sparse matrix ready made.
"""

import warnings
from functools import partial

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benches.speed.harness import OURS, Case
from consensio._core.threads import thread_count
from consensio.factorization import WeightedALS

SWEEPS = 10
RIDGE = 0.01
SHAPES = [(20_000, 50, 20), (20_000, 15, 10), (20_001, 37, 13)]


def ours(votes, confidence, rank):
    model = WeightedALS(rank, regularization=RIDGE, max_iter=SWEEPS, tol=0)
    return model.fit(votes, confidence=confidence).components_.T


def with_implicit(signed_confidence, rank, *, use_cg):
    threads = thread_count()
    with threadpool_limits(1, user_api="blas"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = AlternatingLeastSquares(
            rank,
            RIDGE,
            dtype=np.float64,
            use_cg=use_cg,
            iterations=SWEEPS,
            num_threads=threads,
            random_state=0,
        )
        model.fit(signed_confidence, show_progress=False)
    return model.item_factors


def solve_rows(weighted_votes, confidence, other):
    rank = other.shape[1]
    outer = (other[:, :, None] * other[:, None, :]).reshape(len(other), -1)
    grams = confidence @ outer
    grams[:, :: rank + 1] += RIDGE
    right = weighted_votes @ other
    return np.linalg.solve(grams.reshape(-1, rank, rank), right[:, :, None])[:, :, 0]


def with_numpy(votes, confidence, rank):
    loadings = np.random.default_rng(0).normal(size=(votes.shape[1], rank))
    weighted = votes * confidence
    for _ in range(SWEEPS):
        factors = solve_rows(weighted, confidence, loadings)
        loadings = solve_rows(weighted.T, confidence.T, factors)
    return loadings


def loss(votes, confidence, loadings):
    factors = solve_rows(votes * confidence, confidence, loadings)
    errors = confidence * (votes - factors @ loadings.T) ** 2
    return errors.sum() + RIDGE * ((factors**2).sum() + (loadings**2).sum())


def multiply_adds(n_rows, n_columns, rank):
    """A sweep builds both sides' triangles and right-hand sides, then solves for each row."""
    triangle = rank * (rank + 1) // 2
    return n_rows * (2 * n_columns * (triangle + rank) + triangle + rank**3 // 6 + rank**2)


def cases():
    random = np.random.default_rng(0)
    for n_rows, n_columns, rank in SHAPES:
        opinions = random.normal(size=(n_rows, 5)) @ random.normal(size=(5, n_columns))
        votes = (opinions + random.normal(size=opinions.shape) > 0).astype(float)
        confidence = random.uniform(0.1, 1, votes.shape)
        # To implicit, a negative confidence is confidence in a zero.
        signed = sparse.csr_matrix(confidence * (2 * votes - 1), dtype=np.float32)
        yield Case(
            f"{SWEEPS} ALS sweeps, {n_columns} x {n_rows:,}, rank {rank}",
            {
                OURS: partial(ours, votes, confidence, rank),
                "implicit, conjugate gradient": partial(with_implicit, signed, rank, use_cg=True),
                "implicit, Cholesky": partial(with_implicit, signed, rank, use_cg=False),
                "batched NumPy": partial(with_numpy, votes, confidence, rank),
            },
            partial(loss, votes, confidence),
            multiply_adds=(SWEEPS + 1) * multiply_adds(n_rows, n_columns, rank),
            bytes_read=(SWEEPS + 1) * (votes.nbytes + confidence.nbytes),
        )
