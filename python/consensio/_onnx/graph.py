"""Writing an ONNX graph as one would write NumPy."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_END = 2**62
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN")
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")


class NoConverterError(ValueError):
    """A part of the model has no faithful form in ONNX."""


def described(name: str, dtype: Any, shape: Sequence[int | str] | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Graph:
    def __init__(self, prefix: str) -> None:
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._constants: dict[object, Value] = {}
        self.initializers: list[TensorProto] = []
        #: The nodes of the whole graph, and then of each subgraph that is being written.
        self.scopes: list[list[NodeProto]] = [[]]

    def value(self, dtype: Any, *, fixed: bool = False) -> "Value":
        return Value(self, next(self._names), np.dtype(dtype), fixed)

    def constant(self, values: Any, dtype: Any = None) -> "Value":
        """A constant tensor. Equal arrays are stored once."""
        array = np.asarray(values, dtype)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        if (
            key := (array.dtype, array.shape, hashlib.sha256(content).digest())
        ) not in self._constants:
            self._constants[key] = value = self.value(array.dtype, fixed=True)
            self.initializers.append(numpy_helper.from_array(array, value.name))
        return self._constants[key]

    def indices(self, values: Any) -> "Value":
        """Whole numbers as int64. The file stores them in the smallest type that holds them."""
        array = np.asarray(values, np.int64)
        if array.size < 16 or array.min() < 0:
            return self.constant(array)
        return self.constant(array, np.min_scalar_type(array.max())).astype(np.int64)

    def add(
        self, kind: str, inputs: Sequence["Value"], dtypes: Sequence[Any], **attributes: Any
    ) -> list["Value"]:
        """Add a node. A node of constants goes in the top graph, to be computed once on loading."""
        fixed = all(one.fixed for one in inputs) and kind not in ("If", "Loop")
        outputs = [self.value(dtype, fixed=fixed) for dtype in dtypes]
        read, written = ([one.name for one in some] for some in (inputs, outputs))
        domain = "ai.onnx.ml" if kind in _ML_OPERATORS else None
        node = helper.make_node(kind, read, written, domain=domain, **attributes)
        self.scopes[0 if fixed else -1].append(node)
        return outputs

    def subgraph(
        self, body: Callable[..., Sequence["Value"]], *inputs: "Value"
    ) -> tuple[GraphProto, list[Any]]:
        """The graph of `body(*inputs)`, and the types of its outputs."""
        self.scopes.append([])
        outputs, made = [], set()
        for one in body(*inputs):
            # ONNX needs each output to be distinct and produced inside the subgraph, so any other
            # is copied through an Identity node.
            if one.name in made or not any(one.name in node.output for node in self.scopes[-1]):
                one = Value(self, one.name, one.dtype, False).op("Identity")
            outputs.append(one)
            made.add(one.name)
        shapes: list[Any] = [(), (), *[None] * len(inputs)]
        graph = helper.make_graph(
            self.scopes.pop(),
            next(self._names),
            [
                described(one.name, one.dtype, shape)
                for one, shape in zip(inputs, shapes, strict=False)
            ],
            [described(one.name, one.dtype) for one in outputs],
        )
        return graph, [one.dtype for one in outputs]


def _operator(kind: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        return self.like(other).op(kind, self) if reflected else self.op(kind, other)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. An array or scalar operand becomes a constant of its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype
    #: Whether it depends on no input.
    fixed: bool

    # NumPy then leaves `array * value` to this class.
    __array_ufunc__ = None

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def op(self, kind: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Value":
        dtype = dtype or (bool if kind in _COMPARISONS else self.dtype)
        return self.graph.add(kind, [self, *map(self.like, others)], [dtype], **attributes)[0]

    def indexed(self, kind: str, *indices: Any, **attributes: Any) -> "Value":
        """An operator whose further inputs are whole numbers."""
        whole = (one if isinstance(one, Value) else self.graph.indices(one) for one in indices)
        return self.op(kind, *whole, **attributes)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __pow__, equals = _operator("And"), _operator("Pow"), _operator("Equal")
    at_least, at_most = _operator("Max"), _operator("Min")

    def __invert__(self) -> "Value":
        return self.op("Not")

    def __abs__(self) -> "Value":
        return self.op("Abs")

    def exp(self) -> "Value":
        return self.op("Exp")

    def log(self) -> "Value":
        return self.op("Log")

    def sqrt(self) -> "Value":
        return self.op("Sqrt")

    def floor(self) -> "Value":
        return self.op("Floor")

    def softmax(self) -> "Value":
        return self.op("Softmax", axis=-1)

    def astype(self, dtype: Any) -> "Value":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, low: Any, high: Any) -> "Value":
        if np.ndim(low) or np.ndim(high):
            return self.at_least(low).at_most(high)
        return self if (low, high) == (-np.inf, np.inf) else self.op("Clip", low, high)

    def where(self, chosen: Any, other: Any) -> "Value":
        """Like `numpy.where`, with this value as the condition. Two constants give doubles."""
        typed = next((one for one in (chosen, other) if isinstance(one, Value)), None)
        typed = typed or self.graph.constant(chosen, float)
        return self.op("Where", typed.like(chosen), typed.like(other), dtype=typed.dtype)

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.indexed("Gather", indices, axis=axis)

    def slice(self, start: Any, stop: Any = _END, axis: int = 0) -> "Value":
        ends = (one if isinstance(one, Value) else [one] for one in (start, stop))
        return self.indexed("Slice", *ends, [axis])

    def split(self, sizes: Sequence[int], axis: int) -> list["Value"]:
        if len(sizes) == 1:
            return [self]
        inputs = [self, self.graph.indices(sizes)]
        return self.graph.add("Split", inputs, [self.dtype] * len(sizes), axis=axis)

    def reshape(self, *shape: int) -> "Value":
        """Reshape the tensor. A size of 0 keeps the size of that axis."""
        return self.indexed("Reshape", shape)

    def expand_dims(self, axis: int) -> "Value":
        return self.indexed("Unsqueeze", [axis])

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes or (1, 0))

    def sum(self, axis: int, *, keep: bool = False) -> "Value":
        return self.indexed("ReduceSum", [axis], keepdims=int(keep))

    def max(self, axis: int, *, keep: bool = False) -> "Value":
        return self.indexed("ReduceMax", [axis], keepdims=int(keep))

    def argmax(self, axis: int) -> "Value":
        return self.op("ArgMax", dtype=np.int64, axis=axis, keepdims=0)

    def count(self, axis: int) -> "Value":
        """How many are true along that axis."""
        return self.astype(np.float32).sum(axis).astype(np.int64)

    def nonzero(self) -> "Value":
        """The indices of the non-zero entries, as (axes, entries)."""
        return self.op("NonZero", dtype=np.int64)

    def top(self, count: int, *, largest: bool = True) -> list["Value"]:
        """The sorted values along the last axis, and their positions."""
        inputs = [self, self.graph.indices([count])]
        return self.graph.add("TopK", inputs, [self.dtype, np.int64], largest=int(largest))

    @property
    def n_rows(self) -> "Value":
        """The number of rows, as a tensor of shape (1,)."""
        return self.op("Shape", dtype=np.int64, end=1)

    def zeros(self, *shape: int, dtype: Any = float) -> "Value":
        """Zeros of shape (this tensor's rows, *shape)."""
        sizes = join([self.n_rows, self.graph.indices(shape)], 0) if shape else self.n_rows
        zero = numpy_helper.from_array(np.zeros(1, dtype))
        return sizes.op("ConstantOfShape", dtype=dtype, value=zero)

    def look_up(self, keys: Any, values: Any, default: int) -> "Value":
        """Map each entry through `keys` to the integer `values`, or else to `default`."""
        return self.op(
            "LabelEncoder",
            dtype=np.int64,
            keys_tensor=numpy_helper.from_array(np.array(keys, self.dtype)),
            values_int64s=np.asarray(values, np.int64).tolist(),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )

    def rows_of(self, table: np.ndarray) -> "Value":
        """`table[self]`."""
        return self.graph.constant(table).take(self)


def join(values: Sequence[Value], axis: int = 1) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]


def in_order(parts: Sequence[tuple[Sequence[int], Value]]) -> Value:
    """One matrix, from some matrices and the positions that their columns are to have."""
    places = np.concatenate([own for own, _ in parts])
    joined = join([value for _, value in parts])
    return joined if (np.diff(places) > 0).all() else joined.take(np.argsort(places), 1)


def if_any(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    return choose(condition.astype(np.int32).op("ReduceMax", keepdims=0) > 0, then, otherwise)


def choose(
    found: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    graph = found.graph
    (first, dtypes), (second, _) = graph.subgraph(then), graph.subgraph(otherwise)
    return graph.add("If", [found], dtypes, then_branch=first, else_branch=second)


def loop(count: Value, body: Callable[..., Value], start: Value | None = None) -> Value:
    """Iterate `value = body(step, value)` `count` times, with `start` as the initial value.

    If `start` is None, stack the results of `body(step)` instead.
    """
    graph, carried = count.graph, [] if start is None else [start]
    inputs = [graph.value(dtype) for dtype in (np.int64, bool, *(one.dtype for one in carried))]
    steps, dtypes = graph.subgraph(lambda step, going, *own: [going, body(step, *own)], *inputs)
    return graph.add("Loop", [count, graph.constant(True), *carried], dtypes[1:], body=steps)[0]


def in_chunks(function: Callable[[Value], Value], rows: Value, most: int) -> Value:
    """The matrix `function(rows)`, computed in chunks to bound the memory.

    `function` is in the graph twice, so that a single chunk can skip the loop, whose overhead
    exceeds the time of one row.
    """
    long = rows.n_rows > most
    return choose(long, lambda: [in_a_loop(function, rows, most)], lambda: [function(rows)])[0]


def in_a_loop(function: Callable[[Value], Value], rows: Value, most: int) -> Value:
    """As `in_chunks`, with one copy of `function`. The last chunk overlaps the one before."""
    n_rows = rows.n_rows
    count = ((n_rows + (most - 1)) / most).at_least(1)
    size = (n_rows + count - 1) / count

    def chunk(step: Value) -> Value:
        start = (size * step).at_most(n_rows - size)
        return function(rows.slice(start, start + size))

    found = loop(count.reshape(), chunk).op("Flatten", axis=2)
    whole = (count - 1) * size
    return join([found.slice(0, whole), found.slice(whole + count * size - n_rows)], 0)


def on_rows(chosen: Value, function: Callable[[Value], Value], rows: Value, width: int) -> Value:
    """`function` of the `chosen` rows, and zeros for the others."""
    zeros = rows.zeros(width)

    def some() -> list[Value]:
        places = chosen.reshape(-1).nonzero().reshape(-1)
        return [zeros.op("ScatterND", places.expand_dims(1), function(rows.take(places)))]

    return if_any(chosen, some, lambda: [zeros])[0]
