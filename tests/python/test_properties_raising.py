"""Random valid graphs around the raising, skip-norm and clean-up surgeons.

Whatever a surgeon does to one, the result must be valid, agree on ONNX Runtime and be left alone by
a second run. The examples are the same on every run; GRAFT_EXAMPLES raises their number.
"""

import contextlib
import functools
import math
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, Phase, assume, given, reject, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from support import apply, assert_same, nodes_of, run, runtime

F16, F32, F64, I32, I64 = map(np.dtype, ("float16", "float32", "float64", "int32", "int64"))
CLEAN_UP = ["RemoveNoOps", "FoldConstants", "SimplifyShapes", "EliminateCommonSubexpressions"]


def for_random_graphs(test):
    chosen = settings(
        max_examples=int(os.environ.get("GRAFT_EXAMPLES", "25")),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # A smaller seed is no smaller graph.
        suppress_health_check=list(HealthCheck),
    )
    return chosen(given(st.randoms(use_true_random=True))(test))


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """A graph under construction, with feeds for each way of sizing its symbols."""

    def __init__(self, random, opsets, sizes=({"B": 2, "S": 3}, {"B": 1, "S": 1})):
        self.random, self.opset, self.sizes = random, random.choice(opsets), sizes
        self.rng = np.random.default_rng(random.getrandbits(32))
        self.nodes, self.inputs, self.initializers = [], [], []
        self.feeds = [{} for _ in sizes]
        self.count = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def input(self, dtype, shape):
        name = self.name()
        self.inputs.append(helper.make_tensor_value_info(name, code_of(dtype), shape))
        for sizes, feeds in zip(self.sizes, self.feeds, strict=True):
            feeds[name] = self.noise(dtype, [sizes.get(size, size) for size in shape])
        return name

    def noise(self, dtype, shape):
        return np.asarray(self.rng.uniform(-2, 2, shape)).astype(dtype)

    def constant(self, data, dtype=I64):
        tensor = numpy_helper.from_array(np.asarray(data, dtype), self.name())
        if self.chance(0.3):
            return self.op("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def parameter(self, dtype, shape):
        if self.chance(0.3) or any(isinstance(size, str) for size in shape):
            return self.input(dtype, shape)
        return self.constant(self.noise(dtype, shape), dtype)

    def op(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def with_axes(self, op_type, x, axes, input_since, **attributes):
        if self.opset >= input_since:
            return self.op(op_type, x, self.constant(axes), **attributes)
        return self.op(op_type, x, axes=axes, **attributes)

    def cast(self, x, dtype):
        return self.op("Cast", x, to=code_of(dtype))

    def combine(self, op_type, *operands):
        """The sum or product in a random order and association."""
        pool = list(operands)
        while len(pool) > 1:
            self.random.shuffle(pool)
            pool.append(self.op(op_type, pool.pop(), pool.pop()))
        return pool[0]

    def any_value(self):
        return self.random.choice([node.output[0] for node in self.nodes])

    def outputs_of(self, model):
        runner, names = runtime(model), [value.name for value in model.graph.output]
        return [dict(zip(names, runner.run(None, feeds), strict=True)) for feeds in self.feeds]

    def model(self, *outputs):
        """The outputs get the dtype and rank that they have at run time."""
        declared = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)]
        graph = helper.make_graph(self.nodes, "main", self.inputs, declared, self.initializers)
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        for value, array in zip(graph.output, run(model, self.feeds[0]).values(), strict=True):
            value.type.CopyFrom(
                helper.make_tensor_type_proto(code_of(array.dtype), [None] * array.ndim)
            )
        model.graph.CopyFrom(graph)
        return model


def is_standard(model):
    since = {"SimplifiedLayerNormalization": math.inf, "LayerNormalization": 17}
    opset = model.opset_import[0].version
    return all(opset >= since.get(node.op_type, 0) for node in model.graph.node)


def check(builder, before, surgeons, compare=assert_same):
    """Apply the surgeons one by one, require the properties of each, and return the result."""
    expected = builder.outputs_of(before)
    after = before
    with tempfile.TemporaryDirectory() as folder:
        for surgeon in surgeons:
            last, after = after, apply(after, Path(folder), "--surgeons", surgeon)[0]
            if after == last:
                continue
            story = (
                f"{surgeon} made\n{onnx.printer.to_text(after)}\nof\n{onnx.printer.to_text(last)}"
            )
            try:
                if is_standard(after):
                    onnx.checker.check_model(after, full_check=True)
                for want, got in zip(expected, builder.outputs_of(after), strict=True):
                    compare(want, got)
                assert apply(after, Path(folder), "--surgeons", surgeon)[0] == after
            except Exception as error:
                error.add_note(story)
                raise
    return after


def activation_shape(builder, width):
    return [*builder.pick([], ["B"], ["B", "S"], ["B", 1], [width], ["B", "S", 2]), width]


class Formula:
    """Spells arithmetic on an input. `sound` is true until it is spoilt on purpose."""

    def __init__(self, builder, shape):
        self.builder, self.sound = builder, True
        self.outer, self.dtype = builder.pick((F32, F32), (F32, F32), (F16, F32), (F16, F16))
        x = builder.input(self.outer, shape)
        if builder.chance(0.3):
            x = builder.op(builder.pick("Mul", "Add"), x, builder.input(self.outer, shape))
        self.source = x
        self.x = builder.cast(x, self.dtype) if self.is_widened() or builder.chance(0.3) else x

    def is_widened(self):
        return self.outer != self.dtype

    def spoil(self, probability):
        spoilt = self.builder.chance(probability)
        self.sound = self.sound and not spoilt
        return spoilt

    def number(self, value, may_be_off=True):
        value *= 1.05 if may_be_off and self.spoil(0.04) else 1
        shape = [1] * 5 if self.spoil(0.02) else self.builder.pick([], [], [1])
        return self.builder.constant(np.full(shape, value), self.dtype)

    def power(self, x, exponent):
        """As a list of factors."""
        if self.builder.chance(0.5):
            return [x] * exponent
        return [self.builder.op("Pow", x, self.builder.constant(exponent, self.dtype))]

    def times(self, number, *factors):
        if self.builder.chance(0.7):
            return self.builder.combine("Mul", self.number(number), *factors)
        return self.builder.op(
            "Div", self.builder.combine("Mul", *factors), self.number(1 / number)
        )

    def narrowed(self, y):
        return self.builder.cast(y, self.outer) if self.is_widened() else y

    def model(self, y):
        builder = self.builder
        escaped = [builder.any_value()] if self.spoil(0.15) else []
        if builder.chance(0.5):
            y = builder.combine(builder.pick("Add", "Mul"), y, self.source)
        return builder.model(y, *escaped)


def assert_same_in(dtype):
    """What is computed from float16 is only that precise, whatever type it is returned in."""

    def compare(expected, actual):
        assert [a.dtype for a in actual.values()] == [a.dtype for a in expected.values()]
        assert_same(*({k: v.astype(dtype) for k, v in side.items()} for side in (expected, actual)))

    return compare


@for_random_graphs
def test_gelu_in_any_spelling(random):
    b = Builder(random, [13, 18, 20, 23])
    f = Formula(b, activation_shape(b, 4))
    x, slope = f.x, math.sqrt(2 / math.pi)
    if b.chance(0.5):
        gate = b.op("Erf", f.times(math.sqrt(0.5), x))
    elif b.chance(0.5):
        gate = b.op("Tanh", f.times(slope, b.combine("Add", x, f.times(0.044715, *f.power(x, 3)))))
    else:
        inner = b.combine("Add", f.number(1), f.times(0.044715, *f.power(x, 2)))
        gate = b.op("Tanh", f.times(slope, x, inner))
    if b.chance(0.7):
        y = f.times(0.5, x, b.combine("Add", gate, f.number(1)))
    else:
        y = b.combine("Add", f.times(0.5, x), f.times(0.5, x, gate))
    after = check(
        b, f.model(f.narrowed(y)), ["FuseGelu(runtime_ops=true)"], assert_same_in(f.outer)
    )
    assert not f.sound or not nodes_of(after, "Erf") + nodes_of(after, "Tanh")


@for_random_graphs
def test_bias_gelu(random):
    b = Builder(random, [20, 23])
    dtype, shape = b.pick(F32, F16), activation_shape(b, b.pick(4, 4, 4, 1))
    bias_shape = b.pick([4], [4], [4], [1], [1, 4], [])
    total = b.combine("Add", b.input(dtype, shape), b.parameter(dtype, bias_shape))
    form = b.pick({}, {"approximate": "none"}, {"approximate": "tanh"}, {"domain": "com.microsoft"})
    escaped = [total] * b.chance(0.15)
    after = check(b, b.model(b.op("Gelu", total, **form), *escaped), ["FuseBiasGelu"])
    fits = bias_shape == shape[-1:] and not escaped and "tanh" not in form.values()
    assert not fits or nodes_of(after, "BiasGelu")


def spelled_norm(builder, centred):
    b, shape = builder, activation_shape(builder, 8)
    f = Formula(b, shape)
    axes = [b.pick(-1, len(shape) - 1)]
    if f.spoil(0.15):
        axes = b.random.sample(range(len(shape)), b.random.randint(1, min(2, len(shape))))
    keep = int(not (shape == [8, 8] and f.spoil(0.3)))

    def mean_of(x):
        return b.with_axes("ReduceMean", x, axes, 18, keepdims=keep)

    top = b.op("Sub", f.x, mean_of(f.x)) if centred else f.x
    variance = mean_of(b.combine("Mul", *f.power(top, 2)))
    padded = b.combine("Add", variance, f.number(b.pick(0.5, 0.01), may_be_off=False))
    factors = [top]
    parameter_shape = b.pick([1], [1, 8], [2, 1, 1, 1, 8], shape) if b.chance(0.2) else [8]
    place = b.pick("nowhere", "inside", "after")
    if place == "inside":
        f.sound = f.sound and parameter_shape == [8]
        weight = b.parameter(f.outer, parameter_shape)
        weight = b.cast(weight, f.dtype) if f.is_widened() else weight
        if not f.is_widened() and b.chance(0.3):
            weight = b.combine("Add", weight, b.constant(1, f.dtype))
        factors.append(weight)

    form = b.pick("Div", "Reciprocal", "one over", "Pow")
    if form == "Div":
        y = b.op("Div", b.combine("Mul", *factors), b.op("Sqrt", padded))
    elif form == "Pow":
        y = b.combine("Mul", *factors, b.op("Pow", padded, b.constant(-0.5, f.dtype)))
    else:
        one = [f.number(1)] if form == "one over" else []
        inverse = b.op("Div" if one else "Reciprocal", *one, b.op("Sqrt", padded))
        y = b.combine("Mul", *factors, inverse)
    y = f.narrowed(y)
    if place == "after":
        y = b.combine("Mul", y, b.parameter(f.outer, parameter_shape))
    if b.chance(0.5):
        y = b.combine("Add", y, b.parameter(f.outer, b.pick([8], [8], parameter_shape)))
    return f, f.model(y)


@pytest.mark.parametrize("centred", [True, False], ids=["layer", "rms"])
@for_random_graphs
def test_norm_in_any_spelling(centred, random):
    b = Builder(random, [13, 17, 18, 23])
    f, before = spelled_norm(b, centred)
    # The surgeon for the other kind goes first, and must not spoil it.
    kinds = ["RMS", "Layer"] if centred else ["Layer", "RMS"]
    surgeons = [f"Fuse{kind}Normalization(runtime_ops=true)" for kind in kinds]
    after = check(b, before, surgeons, assert_same_in(f.outer))
    assert not f.sound or not nodes_of(after, "ReduceMean")


@for_random_graphs
def test_skip_norms_and_their_bias(random):
    b = Builder(random, [23])
    dtype, shape = b.pick(F32, F32, F16), activation_shape(b, 8)
    usual = True

    def mostly(value, *others):
        nonlocal usual
        chosen = b.pick(*others) if b.chance(0.12) else value
        usual = usual and chosen == value
        return chosen

    def summand():
        x = b.input(dtype, mostly(shape, shape[1:], [1, *shape[1:]], [*shape[:-1], 1], [8]))
        if b.chance(0.5):
            x = b.combine("Add", x, b.parameter(dtype, mostly([8], [1], [1, 8])))
        return x

    total = b.combine("Add", b.input(dtype, shape) if b.chance(0.5) else summand(), summand())
    assume(run(b.model(total), b.feeds[1])[total].shape[-1:] == (8,))
    op_type = b.pick("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
    parameters = [b.parameter(dtype, mostly([8], [1], [1, 8])[-len(shape) :])]
    if op_type == "LayerNormalization" and b.chance(0.5):
        parameters.append(b.parameter(dtype, [8]))
    attributes = b.pick({}, {"epsilon": 0.1}, {"axis": mostly(-1, 0)}, {"stash_type": 1})
    y = b.op(op_type, total, *parameters, **attributes)
    extra = b.pick([], [total], [b.op("Neg", total)], [b.any_value()])
    surgeons = ["FuseSkipLayerNormalization", "FuseSkipRMSNormalization"]
    after = check(b, b.model(y, *extra), [*surgeons, "FuseBiasSkipLayerNormalization"])
    assert not (usual and len(shape) in (2, 3)) or not nodes_of(after, op_type)


@functools.cache
def loaded(serialized):
    return runtime(onnx.load_from_string(serialized))


def run_alone(original, opset, input_lists):
    """Under fixed names, so that like nodes share one loaded model."""
    inputs = [f"in{slot}" for slot in range(len(original.input))]
    outputs = [f"out{slot}" for slot in range(len(original.output))]
    node = onnx.NodeProto(
        op_type=original.op_type, attribute=original.attribute, input=inputs, output=outputs
    )
    declared = [
        helper.make_tensor_value_info(name, code_of(array.dtype), None)
        for name, array in zip(inputs, input_lists[0], strict=True)
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph([node], "one", declared, results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    alone = loaded(model.SerializeToString())
    return [alone.run(None, dict(zip(inputs, arrays, strict=True))) for arrays in input_lists]


class ShapeDag(Builder):
    """Grows by random nodes, and keeps those that ONNX Runtime can run on all the feeds."""

    def __init__(self, random):
        empty = random.choice([{"B": 3, "S": 1, "P": 0}, {"B": 0, "S": 2, "P": 1}])
        other = {name: random.randint(1, 4) for name in "BSP"}
        super().__init__(random, [13, 15, 18, 21], ({"B": 2, "S": 3, "P": 5}, other, empty))
        self.arrays = {}
        for shape in (["B", "S", 4], ["B", "P", 4], ["B", "S"], [2, 1, 4]):
            name = self.input(F32, shape)
            self.arrays[name] = [feeds[name] for feeds in self.feeds]
        self.constant(self.noise(F32, [3, 4]), F32)
        self.constant(self.rng.integers(-9, 9, [2, 3]))

    def constant(self, data, dtype=I64):
        name = self.name()
        self.initializers.append(numpy_helper.from_array(np.asarray(data, dtype), name))
        self.arrays[name] = [np.asarray(data, dtype)] * len(self.feeds)
        return name

    def op(self, op_type, *inputs, outputs=1, **attributes):
        node = helper.make_node(
            op_type, inputs, [self.name() for _ in range(outputs)], **attributes
        )
        operands = [self.arrays[name] for name in inputs]
        try:
            # The kernel takes an empty part of any shape, and then leaves some of its result unset.
            for parts in zip(*operands, strict=True) if op_type == "Concat" else []:
                np.concatenate(parts, attributes["axis"])
            runs = run_alone(node, self.opset, list(zip(*operands, strict=True)))
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise LookupError from error
        if any(a.size > 2000 or a.ndim != first.ndim or a.ndim > 6
               for arrays in runs for a, first in zip(arrays, runs[0], strict=True)):  # fmt: skip
            raise LookupError
        self.nodes.append(node)
        self.arrays.update(zip(node.output, zip(*runs, strict=True), strict=True))
        return self.pick(*node.output)

    def value(self, fits=lambda array: True):
        """A recent one, more often than not, so that chains form."""
        names = [name for name, arrays in self.arrays.items() if fits(arrays[0])]
        made = [name for name in names if any(name in node.output for node in self.nodes)]
        return self.pick(*(made[-3:] if made and self.chance(0.6) else names))

    def data(self):
        return self.value(lambda a: a.ndim > 0 and (a.dtype == F32 or self.chance(0.2)))

    def rank(self, x):
        return self.arrays[x][0].ndim

    def axis(self, x, added=0):
        return self.random.randrange(-self.rank(x) - added, self.rank(x) + added)

    def size(self, x, axis):
        shape = self.op("Shape", x)
        if self.chance(0.5):
            return self.op("Gather", shape, self.constant([axis]))
        return self.op(
            "Unsqueeze", self.op("Gather", shape, self.constant(axis)), self.constant([0])
        )

    def bound(self):
        if self.chance(0.5):
            return self.constant([self.pick(-(2**63), -7, -2, -1, 0, 0, 1, 2, 3, 2**63 - 1)])
        x = self.data()
        size = self.size(x, self.axis(x))
        op_type = self.pick("Identity", "Neg", "Add", "Sub", "Mul", "Div", "Mod", "Min", "Max")
        operand = [] if op_type in ("Identity", "Neg") else [self.constant([self.pick(1, 2, 3)])]
        return self.op(op_type, size, *operand)

    def reshape(self):
        x = self.data()
        sizes = [self.size(x, axis) for axis in range(self.rank(x))]
        at = self.random.randrange(len(sizes))
        change = self.pick("none", "shuffle", "merge", "add", "copy")
        copied = [at] if change == "copy" and all(a.size for a in self.arrays[x]) else []
        if change == "shuffle":
            self.random.shuffle(sizes)
        elif change == "merge" and at:
            sizes[at - 1 : at + 1] = [self.op("Mul", *sizes[at - 1 : at + 1])]
        elif change == "add":
            sizes.insert(at, self.constant([1]))
        elif change == "copy":
            sizes[at] = self.constant([0])
        if self.chance(0.4):
            sizes[self.random.randrange(len(sizes))] = self.constant([-1])
        literal = {"allowzero": 1} if self.opset >= 14 and self.chance(0.3) else {}
        target = self.op("Concat", *sizes, axis=0)
        # A -1 beside a 0 has no one answer. What ONNX Runtime makes of it is not kept.
        if not any(-1 in asked and 0 in np.delete(asked, copied) for asked in self.arrays[target]):
            self.op("Reshape", x, target, **literal)

    def expand(self):
        x, like = self.data(), self.data()
        shape = self.op("Shape", self.pick(x, like))
        if self.chance(0.5):
            shape = self.op("Concat", self.constant([self.pick(-1, 2)]), shape, axis=0)
            one = numpy_helper.from_array(np.ones(1, I64))
            ones = self.op("ConstantOfShape", self.op("Shape", shape), value=one)
            shape = self.op("Where", self.op("Equal", shape, self.op("Neg", ones)), ones, shape)
        self.op("Expand", x, shape)

    def slice(self):
        x, step = self.data(), self.pick(1, 1, 1, 2, -1, -2)
        end = self.bound()
        # Stepping backwards, ONNX Runtime takes the largest end to mean the start, unlike ONNX.
        if step > 0 or self.arrays[end][0][0] != 2**63 - 1:
            axes = self.constant([self.axis(x)])
            self.op("Slice", x, self.bound(), end, axes, self.constant([step]))

    def move(self):
        x = self.data()
        rank, axis, count = self.rank(x), self.axis(x), self.pick(1, 2)
        parts = {"num_outputs": count} if self.opset >= 18 else {}
        self.pick(
            lambda: self.op("Transpose", x, perm=self.random.sample(range(rank), rank)),
            lambda: self.op("Unsqueeze", x, self.constant([self.axis(x, added=1)])),
            lambda: self.op("Squeeze", x, self.constant([axis])),
            lambda: self.op("Flatten", x, axis=axis),
            lambda: self.op("Concat", x, *[self.pick(x, self.data())] * self.pick(0, 1), axis=axis),
            lambda: self.op("Split", x, axis=axis, outputs=count, **parts),
            lambda: self.op("Tile", x, self.constant([self.pick(1, 1, 2) for _ in range(rank)])),
            lambda: self.op("Gather", x, self.constant(self.pick(0, -1, [0, 0])), axis=axis),
            lambda: self.op("Identity", x),
        )()

    def compute(self):
        x = self.value(lambda a: a.dtype != bool and np.all(np.abs(a.astype(F64)) < 100))
        dtype = self.arrays[x][0].dtype
        number = self.constant(np.full(self.pick([], [1], [1, 1]), self.pick(0, 1, -2)), dtype)
        other = self.pick(number, self.value(lambda a: a.dtype == dtype and np.all(abs(a) < 100)))
        operands = self.random.sample([x, other], 2)
        self.pick(
            lambda: self.op(self.pick("Add", "Sub", "Mul", "Min", "Max"), *operands),
            lambda: self.op("Where", self.op(self.pick("Less", "Equal"), *operands), *operands),
            lambda: self.op("Div", x, self.constant(self.pick(1, 2, -2), dtype)),
            lambda: self.cast(self.cast(x, self.pick(F32, F64, I32, I64, bool)), dtype),
        )()

    def measure(self):
        x = self.data()
        scalar = self.op("Squeeze", self.bound(), self.constant([0]))
        if all(abs(int(array)) < 100 for array in self.arrays[scalar]):
            self.op(
                "Range", self.constant(self.pick(0, 2)), scalar, self.constant(self.pick(1, 2, -1))
            )
        self.op(self.pick("Shape", "Size"), x)

    def repeat(self):
        node = self.pick(*self.nodes)
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        self.op(node.op_type, *node.input, outputs=len(node.output), **attributes)

    def grow(self):
        steps = [self.reshape, self.expand, self.slice, self.measure, self.repeat]
        with contextlib.suppress(LookupError):
            self.pick(*steps, *[self.move, self.compute] * 2)()


@for_random_graphs
def test_clean_up_of_shape_operators(random):
    dag = ShapeDag(random)
    for _ in range(40):
        dag.grow()
    read = {name for node in dag.nodes for name in node.input}
    results = [n for node in dag.nodes for n in node.output if n not in read or dag.chance(0.05)]
    # Measuring each result puts what the analysis believes of its shape to the test.
    try:
        before = dag.model(*results, *(dag.op("Shape", name) for name in results))
    except Fail:
        reject()  # Each node runs alone, but the runtime's shape inference refuses the whole.
    surgeons = [*random.sample(CLEAN_UP, 4), "RemoveNoOps", "DeduplicateInitializers"]
    check(dag, before, surgeons)
