"""A converter for each built-in expert. Each gives (rows, 1) values or (rows, classes)."""

from functools import partial, singledispatch
from typing import Any

import numpy as np
from onnx import numpy_helper

from consensio._model.experts import BASELINE_SHARE, BoostedTrees, Forest, Linear, Neighbors, Output
from consensio._model.kfc_boost import LOG_SCORES, Rounds, Stages
from consensio._model.kfc_kernel import SOFTNESS, Calibration, KernelModel, Metric, Processes
from consensio._model.trees import MISSING_GO_RIGHT, Trees
from consensio._objective.losses import LOG_RANGE
from consensio._objective.objective import TargetScale
from consensio._onnx.graph import NoConverterError, Value, in_chunks, join, loop
from consensio._onnx.table import Table, interpolate
from consensio.kfc.models import LARGEST_LOGIT, LinearModels
from consensio.kfc.views import LEAST_SHARE, NEAREST, View

#: The most values in a chunk's largest tensor, so that it stays in the processor's cache.
CHUNK_VALUES = 2**18


@singledispatch
def predict(part: object, table: Table) -> Value:
    raise NoConverterError(
        "A part of this model was saved by an earlier release, and has no converter. Fit it again."
    )


def in_target_units(scale: TargetScale, scores: Value) -> Value:
    return ((scores * scale.spread + scale.center) * scale.unit).clip(*scale.bounds)


def weights_of(logs: Value) -> Value:
    """The exponentials, with a floor that avoids subnormal numbers, which are many times slower."""
    return logs.clip(-50, 0).exp()


def _probabilities(scores: Value, n_outputs: int) -> Value:
    return (scores * [0, 1] if n_outputs == 1 else scores).softmax()


def _from_scores(output: Output, scores: Value) -> Value:
    scores += output.baseline
    if output.scale is None:
        return _probabilities(scores, len(output.baseline))
    link = output.objective.log_link
    return in_target_units(output.scale, scores.clip(*LOG_RANGE).exp() if link else scores)


def _from_means(output: Output, means: Value) -> Value:
    if output.scale is None:
        means = means.clip(0, 1)
        means = join([1 - means, means]) if len(output.baseline) == 1 else means
        means /= means.sum(1, keep=True)
    if output.scale is None or output.objective.log_link:
        constant = output.objective.inverse_link(output.baseline[None])
        means += BASELINE_SHARE * (constant - means)
    return means if output.scale is None else in_target_units(output.scale, means)


@predict.register
def _(part: Linear, table: Table) -> Value:
    return _from_scores(part.output, table.features(part.scaling) @ part.slopes.T + part.intercept)


@predict.register
def _(part: Neighbors, table: Table) -> Value:
    reference, graph = part.reference, table.values.graph
    points = graph.constant(part.bandwidth * reference.points.T, np.float32)
    payload = graph.constant(reference.payload, np.float32)

    def sums(queries: Value) -> Value:
        # The L1 distance is computed from |a - b| = 2 max(a, b) - a - b. The query's own term is
        # left out, since it cancels when the row's maximum is subtracted.
        larger = np.full((1, len(reference.features)), -2) @ queries.expand_dims(2).at_least(points)
        nearness = larger.op("Flatten") + points.sum(0)
        return weights_of(nearness - nearness.max(1, keep=True)) @ payload

    queries = table.ranks(part.scaling).take(reference.features, 1)
    queries = (queries * (part.bandwidth * reference.scales)).astype(np.float32)
    found = in_chunks(sums, queries, CHUNK_VALUES // reference.points.size + 1).astype(float)
    weights, totals = (found + part.prior_weight * reference.prior).split(
        [1, len(reference.prior) - 1], 1
    )
    return _from_means(part.output, totals / weights)


def _sum_of_trees(trees: Trees, inputs: Value) -> Value:
    """The sum of the trees.

    An ONNX leaf holds only one value. So a leaf with several outputs stores its index, and its
    values are then looked up in a table.
    """
    n_splits, n_leaves, outputs = trees.layout.astype(np.int64).T
    splits, leaves = np.cumsum(n_splits) - n_splits, np.cumsum(n_leaves) - n_leaves
    grown, width = n_splits > 0, trees.values.shape[1]
    constant = np.zeros(trees.n_outputs)
    for leaf, output in zip(leaves[~grown], outputs[~grown], strict=True):
        constant[output : output + width] += trees.values[leaf]
    if not grown.any():
        return inputs.zeros(trees.n_outputs) + constant
    tree = np.repeat(np.arange(len(splits)), n_splits)[:, None]
    is_leaf = trees.children >= n_splits[tree]
    children = trees.children + np.where(is_leaf, (leaves - n_splits)[tree], splits[tree])
    targets, weights = outputs, trees.values[:, 0]
    if width > 1:
        targets, weights = (np.cumsum(grown) - 1).clip(0), np.arange(len(weights), dtype=np.float32)
    missing = {}
    if inputs.dtype != float:
        missing["nodes_missing_value_tracks_true"] = (
            1 * (trees.features < MISSING_GO_RIGHT)
        ).tolist()
    found = inputs.astype(np.float32).op(
        "TreeEnsemble",
        n_targets=int(grown.sum()) if width > 1 else trees.n_outputs,
        tree_roots=splits[grown].tolist(),
        nodes_featureids=(trees.features % MISSING_GO_RIGHT).tolist(),
        nodes_modes=numpy_helper.from_array(np.zeros(len(tree), np.uint8)),
        nodes_splits=numpy_helper.from_array(trees.thresholds),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        nodes_trueleafs=(1 * is_leaf[:, 0]).tolist(),
        nodes_falseleafs=(1 * is_leaf[:, 1]).tolist(),
        leaf_targetids=np.repeat(targets, n_leaves).tolist(),
        leaf_weights=numpy_helper.from_array(weights),
        **missing,
    )
    if width > 1:
        size = CHUNK_VALUES // (width * len(splits)) + 1
        found = in_chunks(
            lambda some: some.astype(np.int64).rows_of(trees.values).sum(1), found, size
        )
    return found.astype(float) + constant


@predict.register
def _(part: Forest, table: Table) -> Value:
    return _from_means(part.output, _sum_of_trees(part.trees, table.ranks(part.scaling)))


@predict.register
def _(part: BoostedTrees, table: Table) -> Value:
    ranks, flags = table.ranks(part.scaling), np.full(len(table.encoder.roles), -1)
    for flag, columns in table.encoder.flagged:
        flags[columns] = flag
    if (flags >= 0).any():
        missing = (table.values.take(flags.clip(0), 1) > 0) & (flags >= 0)
        ranks = missing.where(np.nan, ranks.astype(np.float32))
    return _from_scores(part.output, _sum_of_trees(part.trees, ranks))


@predict.register
def _(part: Rounds, table: Table) -> Value:
    stages, n_outputs = part.stages, len(part.start)
    scores = table.values.zeros(n_outputs) + part.start
    if len(stages.sizes):
        features = join([table.features(part.scaling), table.values.zeros(1) + 1])
        sums = partial(_sum_of_rounds, stages, 2 * len(table.encoder.roles))
        size = 4 * CHUNK_VALUES // (len(stages.discriminants) + 8 * n_outputs * len(stages.sizes))
        scores += in_chunks(sums, features.astype(np.float32), max(size, 32)).astype(float)
    if part.target is None:
        return _probabilities(scores, n_outputs)
    return in_target_units(part.target, scores.clip(*LOG_SCORES).exp() if part.log_link else scores)


def _sum_of_rounds(stages: Stages, constant: int, rows: Value) -> Value:
    """The sum of the rounds' local models. `constant` is the position of the feature that is 1."""
    graph, features, n_outputs = rows.graph, rows.transpose(), stages.coefficients.shape[1]
    starts, n_clustered = np.cumsum(stages.sizes) - stages.sizes, stages.discriminants.shape[1] - 1
    columns = np.insert(stages.features, [0, n_clustered], constant, axis=1)
    clustered, inputs = np.split(columns, [1 + n_clustered], axis=1)
    # Rounds of similar size are computed together. A smaller one is padded with its first cluster.
    groups, clusters = np.log2(stages.sizes.max() / stages.sizes).astype(int).clip(max=4), []
    for group in np.unique(groups):
        rounds = np.flatnonzero(groups == group)
        steps = np.arange(stages.sizes[rounds].max())
        slots = starts[rounds, None].astype(int) + steps * (steps < stages.sizes[rounds, None])
        discriminants = graph.constant(stages.discriminants).take(slots).transpose(0, 2, 1)
        points = features.take(clustered[rounds]).transpose(0, 2, 1)
        clusters.append((points @ discriminants).argmax(2))
    order = np.argsort(groups, kind="stable")
    chosen = (join(clusters, 0) + starts[order, None]).transpose()
    models = graph.constant(stages.coefficients, np.float32).transpose(0, 2, 1).take(chosen)
    terms = features.take(inputs[order].ravel()).transpose()
    if n_outputs == 1:
        return (terms * models.op("Flatten")).sum(1, keep=True)
    return (terms.expand_dims(1) @ models.reshape(0, inputs.size, n_outputs)).op("Flatten")


def squared_distances(queries: Value, points: Value) -> Value:
    """Squared distances from a product in double precision, which keeps small ones accurate.

    `points` come from `with_norms`.
    """
    own = join([queries, queries.zeros(1) + 1, queries.indexed("ReduceSumSquare", [1])])
    return own.op("Gemm", points, transB=1).astype(np.float32).op("Relu")


def with_norms(points: Value) -> Value:
    points = points.astype(float)
    return join([points * -2, points.indexed("ReduceSumSquare", [1]), points.zeros(1) + 1])


def _embed(metric: Metric, inputs: Value) -> Value:
    n_inputs, n_knots = metric.warps.shape
    position = inputs * (n_knots - 1)
    piece = position.floor().at_most(n_knots - 2)
    places, warps = piece.astype(np.int64) + n_knots * np.arange(n_inputs), metric.warps.ravel()
    rises = places.rows_of(np.diff(warps, append=warps[-1:]))
    return (places.rows_of(warps) + (position - piece) * rises) @ metric.map


def _leaves(processes: Processes, points: Value) -> Value:
    """Each point's leaf, found by descending to the nearest child. A leaf is its own child."""
    first, counts = processes.children[:-1].astype(np.int64), np.diff(processes.children)
    steps = np.arange(counts.max())
    children = first[:, None] + steps * (steps < counts[:, None])
    children = np.where(counts[:, None] > 0, children, np.arange(len(first))[:, None])
    node, level = points.zeros(dtype=np.int64), np.array([0])
    while counts[level].any():
        options = points.graph.indices(children).take(node)
        gaps = options.rows_of(processes.centers) - points.expand_dims(1)
        nearest = gaps.indexed("ReduceSumSquare", [2], keepdims=0).op(
            "ArgMin", dtype=np.int64, axis=1
        )
        node, level = (
            options.op("GatherElements", nearest, axis=1).reshape(-1),
            np.unique(children[level]),
        )
    return node


def _process_means(processes: Processes, points: Value) -> Value:
    graph, bounds = points.graph, processes.bounds.astype(np.int64)
    known = with_norms(graph.constant(processes.points))
    coefficients, members = graph.constant(processes.coefficients), graph.indices(processes.members)
    size = CHUNK_VALUES // int(np.diff(bounds).max()) + 1

    def means(queries: Value, own: Value, weights: Value) -> Value:
        def chunk(some: Value) -> Value:
            distances = squared_distances(some.astype(float), own).sqrt().clip(0, 40)
            return (distances.op("Neg").exp() * (distances * processes.smoothness + 1)) @ weights

        return in_chunks(chunk, queries, size).astype(float) + weights.astype(float).sum(0)

    if len(processes.centers) == 1:
        return means(points, known.take(members), coefficients)
    leaves = _leaves(processes, points)
    visited = leaves.op("Unique")

    def visit(step: Value, answers: Value) -> Value:
        leaf = visited.take(step)
        start, stop = leaf.rows_of(np.column_stack([bounds[:-1], bounds[1:]])).split([1, 1], 0)
        rows = leaves.equals(leaf).nonzero().transpose()
        own = known.take(members.slice(start, stop)), coefficients.slice(start, stop)
        return answers.op("ScatterND", rows, means(points.op("GatherND", rows), *own))

    return loop(visited.n_rows.reshape(), visit, points.zeros(processes.coefficients.shape[1]))


@predict.register
def _(part: KernelModel, table: Table) -> Value:
    shared, places = part.shared_inputs
    inputs = interpolate(table.values.take(shared.columns, 1), shared.knots, shared.levels)
    inputs = inputs.astype(np.float32)
    first, *others = (
        _process_means(processes, _embed(metric, inputs.take(own, 1)))
        for metric, processes, own in zip(part.metrics, part.processes, places, strict=True)
    )
    scores = first.op("Sum", *others) / len(part.metrics)
    if not isinstance(output := part.output, Calibration):
        return in_target_units(output, scores)
    shares = output.frequencies + (scores * [-1, 1] if len(output.frequencies) == 2 else scores)
    # ONNX has no arcsinh of doubles, so it is computed as sign(x) log(|x| + √(x² + 1)).
    size = abs(shares) / np.sqrt(SOFTNESS)
    ramp = (size + (size * size + 1).sqrt()).log() * shares.op("Sign")
    return (shares * output.slopes[0] + ramp * output.slopes[1] + output.intercepts).softmax()


#: For each divergence, its generator φ and the derivative.
_GENERATORS: dict[str, Any] = {
    "euclidean": lambda x: (x * x, 2 * x),
    "gkl": lambda x: (x * np.log(x) - x, np.log(x)),
    "itakura_saito": lambda x: (-np.log(x), -1 / x),
    "logistic": lambda x: (x * np.log(x) + (1 - x) * np.log1p(-x), np.log(x / (1 - x))),
}


def _discriminants(view: View, n_clusters: int, n_columns: int) -> np.ndarray:
    """Each cluster's slopes and intercept, padded to the shape (clusters, columns + 1).

    The centre that is nearest in the Bregman divergence has the highest linear score.
    """
    heights, slopes = _GENERATORS[str(view.divergence)](view.centers)
    table = np.zeros((n_clusters, n_columns + 1))
    table[: len(slopes), : slopes.shape[1]] = slopes
    table[:, -1] = -1e300
    table[: len(slopes), -1] = (heights - slopes * view.centers).sum(axis=1)
    return table


def local_models(part: LinearModels, table: Table) -> Value:
    """The experts' answers side by side, as (rows, experts * values or classes)."""
    clustering, ones = part.clustering, table.values.zeros(1) + 1
    views, n_outputs = clustering.views, len(part.base)
    if not isinstance(clustering.domain, str) or not all(
        isinstance(v.divergence, str) for v in views
    ):
        raise NoConverterError(
            "ONNX has no converter for KFC with your own divergence or domain. Fit again with "
            "named divergences and domain='rank'."
        )
    design = join([ones, table.features(clustering.scaling).take(part.features, 1)])
    scores = (design @ part.base.T).expand_dims(1)
    if views:
        width, n_columns = len(table.encoder.roles), max(len(view.columns) for view in views)
        n_clusters, starts = int(clustering.sizes.max()), np.cumsum([0, *clustering.sizes[:-1]])
        columns = [
            [*view.columns, *[width] * (n_columns + 1 - len(view.columns))] for view in views
        ]
        slopes = np.array([_discriminants(view, n_clusters, n_columns) for view in views])
        temperatures = np.array([view.temperature for view in views])[:, None, None]

        def corrections(rows: Value) -> Value:
            points, terms = rows.transpose().split([width + 1, len(part.features) + 1], 0)
            near = points.take(columns).transpose(0, 2, 1) @ slopes.transpose(0, 2, 1)
            inputs = terms.take(part.inputs).transpose(0, 2, 1).expand_dims(2).expand_dims(2)
            if not temperatures.any():
                own = (near.argmax(2).expand_dims(2) + starts[:, None, None]).rows_of(part.local)
                return (own * inputs).sum(4).transpose(1, 0, 2, 3).op("Flatten")
            highest, labels = near.top(min(NEAREST, n_clusters))
            shares = ((highest - highest.slice(0, 1, 2)) / np.maximum(temperatures, 1e-100)).exp()
            shares = (shares < LEAST_SHARE).where(0, shares)
            own = (labels + starts[:, None, None]).at_most(len(part.local) - 1).rows_of(part.local)
            mixed = (shares / shares.sum(2, keep=True)).expand_dims(2) @ (own * inputs).sum(4)
            return mixed.transpose(1, 0, 2, 3).op("Flatten")

        rows = join([table.ranks(clustering.scaling) * 0.9 + 0.05, ones, design])
        size = CHUNK_VALUES // (len(views) * max(n_clusters, part.local[0].size)) + 1
        local = scores + in_chunks(corrections, rows, size).reshape(0, len(views), n_outputs)
        scores = join([scores, local]) if part.include_global else local
    if part.target is not None:
        return in_target_units(part.target, scores.op("Flatten"))
    scores = scores * [-1, 1] if part.n_classes == 2 else scores
    chances = scores.clip(-LARGEST_LOGIT, LARGEST_LOGIT).op("Sigmoid")
    return (chances / chances.sum(2, keep=True)).op("Flatten")
