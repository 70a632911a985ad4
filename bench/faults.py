"""Plants one fault in a model, of a kind that a wrong rewrite could leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

Arrays: TypeAlias = dict[str, NDArray[Any]]
Step: TypeAlias = tuple[str, list[Any], dict[str, Any]]
"""An operator, its inputs and its attributes."""
T = TypeVar("T")

LOOKALIKES = [
    ("Add", "Sub"),
    ("And", "Or"),
    ("Cos", "Sin"),
    ("Erf", "Tanh"),
    ("Greater", "GreaterOrEqual"),
    ("Less", "LessOrEqual"),
    ("Max", "Min"),
    ("Mul", "Div"),
    ("ReduceMean", "ReduceMax"),
    ("Sigmoid", "HardSigmoid"),
    ("Softmax", "LogSoftmax"),
]
OTHER_OPERATOR = dict(LOOKALIKES) | {second: first for first, second in LOOKALIKES}
ORDERED = {"Concat", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sub", "Where"}
FIRST_OPTIONAL_INPUT = {"Attention": 3, "Conv": 2, "Gemm": 2, "LayerNormalization": 2}


class NoSiteError(Exception):
    """The model has no place for this kind of fault."""


@dataclass(frozen=True)
class Fault:
    site: str
    witness: Callable[[Arrays], Arrays] = dict
    """Changes ordinary inputs into some that reach the fault."""


class Planter:
    """Changes `model` in place. `values` are its inner values on one set of inputs."""

    def __init__(self, model: onnx.ModelProto, values: Arrays, random: np.random.Generator) -> None:
        self.graph, self.values, self.random = model.graph, values, random
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.constants |= {
            node.output[0]: node.attribute[0].t
            for node in self.graph.node
            if node.op_type == "Constant" and node.attribute[0].name == "value"
        }

    def pick(self, choices: Sequence[T]) -> T:
        if not choices:
            raise NoSiteError
        return choices[int(self.random.integers(len(choices)))]

    def between(self, low: float, high: float) -> float:
        """Each order of magnitude is as likely as the next."""
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def read(self, name: str) -> NDArray[Any]:
        return np.array(numpy_helper.to_array(self.constants[name]))

    def write(self, name: str, array: NDArray[Any]) -> None:
        tensor = self.constants[name]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(array).astype(dtype), tensor.name))

    def constant(self, suits: Callable[[NDArray[Any]], bool]) -> tuple[str, NDArray[Any]]:
        name = self.pick([name for name in self.constants if suits(self.read(name))])
        return name, self.read(name)

    def weight(self) -> tuple[str, NDArray[Any]]:
        return self.constant(lambda x: x.size > 8 and (x.dtype.kind == "f" or x.itemsize == 1))

    def node(self, suits: Callable[[NodeProto], object]) -> NodeProto:
        nodes: list[NodeProto] = [node for node in self.graph.node if suits(node)]
        return self.pick(nodes)

    def kind_of(self, name: str) -> object:
        return (self.values[name].dtype, self.values[name].shape) if name in self.values else name

    def activation(self) -> str:
        return self.pick([n for n, x in self.values.items() if x.dtype == np.float32 and x.size])

    def follow(self, name: str, *steps: Step) -> None:
        """Makes `name` the result of the last step. In inputs, None is its old value, an integer
        the result of that step, and an array a constant."""
        place = next(i for i, node in enumerate(self.graph.node) if name in node.output)
        maker = self.graph.node[place]
        maker.output[list(maker.output).index(name)] = "fault/old"
        for index, (op, operands, attributes) in enumerate(steps):
            inputs = []
            for slot, operand in enumerate(operands):
                if isinstance(operand, np.ndarray):
                    inputs.append(f"fault/{index}.{slot}")
                    self.graph.initializer.append(numpy_helper.from_array(operand, inputs[-1]))
                elif isinstance(operand, str):
                    inputs.append(operand)
                else:
                    inputs.append("fault/old" if operand is None else f"fault/{operand}")
            result = name if index == len(steps) - 1 else f"fault/{index}"
            node = helper.make_node(op, inputs, [result], **attributes)
            self.graph.node.insert(place + 1 + index, node)

    def spoil_if(self, *condition: Step) -> str:
        name, count = self.activation(), len(condition)
        wrong: Step = ("Mul", [None, np.array(1.5, np.float32)], {})
        self.follow(name, *condition, wrong, ("Where", [count - 1, count, None], {}))
        return name

    def looked_up(self) -> tuple[str, str, int]:
        """An input, a table that it indexes, and one of its rows."""
        inputs = {value.name for value in self.graph.input}
        node = self.node(
            lambda n: (
                n.op_type == "Gather" and n.input[0] in self.constants and n.input[1] in inputs
            )
        )
        return node.input[1], node.input[0], self.pick(range(len(self.read(node.input[0]))))


def holding(name: str, number: int) -> Callable[[Arrays], Arrays]:
    return lambda feeds: feeds | {name: np.full_like(feeds[name], number)}


def weight_scaled(p: Planter) -> Fault:
    name, weight = p.weight()
    p.write(name, weight * (1 + p.between(1e-3, 0.3)))
    return Fault(name)


def one_element_changed(p: Planter) -> Fault:
    name, weight = p.weight()
    weight.flat[p.pick(range(weight.size))] = p.pick(weight.ravel().tolist())
    p.write(name, weight)
    return Fault(name)


def one_slice_zeroed(p: Planter) -> Fault:
    name, weight = p.weight()
    slices = np.moveaxis(weight, p.pick(range(weight.ndim)), 0)
    slices[p.pick(range(len(slices)))] = 0
    p.write(name, weight)
    return Fault(name)


def one_table_row_changed(p: Planter) -> Fault:
    indices, name, row = p.looked_up()
    table = p.read(name)
    table[row] = table[row - 1]
    p.write(name, table)
    return Fault(f"{name}[{row}]", holding(indices, row))


def weight_transposed(p: Planter) -> Fault:
    name, weight = p.constant(lambda x: x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1)
    p.write(name, weight.swapaxes(-1, -2))
    return Fault(name)


def another_weight_used(p: Planter) -> Fault:
    name, weight = p.weight()
    other, twin = p.constant(lambda x: x.shape == weight.shape and (x != weight).any())
    p.write(name, twin)
    return Fault(f"{name} from {other}")


def number_changed(p: Planter) -> Fault:
    name, number = p.constant(lambda x: x.size == 1 and x.dtype.kind == "f")
    with np.errstate(over="ignore"):
        p.write(name, number * p.pick([0, 0.1, 0.99, 1.01, 10]))
    return Fault(name)


def integer_off_by_one(p: Planter) -> Fault:
    name, numbers = p.constant(lambda x: 0 < x.size <= 8 and x.dtype.kind in "iu")
    step = np.zeros_like(numbers)
    step.flat[p.pick(range(numbers.size))] = 1
    p.write(name, p.pick([np.add, np.subtract])(numbers, step))
    return Fault(name)


def attribute_changed(p: Planter) -> Fault:
    node = p.node(lambda node: node.attribute and node.op_type != "Constant")
    held = p.pick(node.attribute)
    if held.type == held.FLOAT:
        held.f = held.f * p.pick([0.1, 0.9, 10]) or 1
    elif held.type == held.INT:
        held.i = 1 - held.i if held.i in (0, 1) else held.i - 1
    elif held.type == held.INTS:
        held.ints[:] = p.random.permutation(held.ints).tolist()
    elif held.name == "approximate":
        held.s = b"none" if held.s == b"tanh" else b"tanh"
    return Fault(f"{held.name} of {node.output[0]}")


def another_operator_used(p: Planter) -> Fault:
    op = p.pick(sorted({node.op_type for node in p.graph.node} & OTHER_OPERATOR.keys()))
    node = p.node(lambda node: node.op_type == op)
    node.op_type = OTHER_OPERATOR[op]
    return Fault(node.output[0])


def operands_swapped(p: Planter) -> Fault:
    node = p.node(lambda node: node.op_type in ORDERED and len(node.input) > 1)
    node.input[-2], node.input[-1] = node.input[-1], node.input[-2]
    return Fault(node.output[0])


def node_skipped(p: Planter) -> Fault:
    def kept(node: NodeProto) -> list[str]:
        return [name for name in node.input if p.kind_of(name) == p.kind_of(node.output[0])]

    node = p.node(lambda node: len(node.output) == 1 and kept(node))
    node.CopyFrom(helper.make_node("Identity", [p.pick(kept(node))], node.output))
    return Fault(node.output[0])


def optional_input_dropped(p: Planter) -> Fault:
    node = p.node(lambda node: len(node.input) > FIRST_OPTIONAL_INPUT.get(node.op_type, 99))
    node.input[FIRST_OPTIONAL_INPUT[node.op_type]] = ""
    return Fault(node.output[0])


def another_value_read(p: Planter) -> Fault:
    place = p.pick(range(len(p.graph.node)))
    node = p.graph.node[place]
    slot = p.pick(range(len(node.input)))
    earlier = [name for other in p.graph.node[:place] for name in other.output]
    node.input[slot] = p.pick([x for x in earlier if p.kind_of(x) == p.kind_of(node.input[slot])])
    return Fault(node.output[0])


def rounded_to_float16(p: Planter) -> Fault:
    name = p.activation()
    p.follow(
        name,
        ("Cast", [None], {"to": TensorProto.FLOAT16}),
        ("Cast", [0], {"to": TensorProto.FLOAT}),
    )
    return Fault(name)


def largest_values_clipped(p: Planter) -> Fault:
    name = p.activation()
    top = np.quantile(p.values[name], 1 - p.between(1e-3, 0.1), method="lower")
    p.follow(name, ("Min", [None, np.array(top, np.float32)], {}))
    return Fault(name)


def wrong_for_one_index(p: Planter) -> Fault:
    indices, _, row = p.looked_up()
    name = p.spoil_if(
        ("Cast", [indices], {"to": TensorProto.INT64}),
        ("Equal", [0, np.array(row, np.int64)], {}),
        ("Cast", [1], {"to": TensorProto.FLOAT}),
        ("ReduceSum", [2], {"keepdims": 0}),
        ("Cast", [3], {"to": TensorProto.BOOL}),
    )
    return Fault(f"{name} if {indices} holds {row}", holding(indices, row))


def wrong_beyond_a_size(p: Planter) -> Fault:
    source, inputs = p.graph.input[0], p.graph.input
    dims = source.type.tensor_type.shape.dim
    axis = p.pick([axis for axis, dim in enumerate(dims) if not dim.dim_value])
    limit = int(p.between(2, 2000 if axis else 32))
    name = p.spoil_if(
        ("Shape", [source.name], {}),
        ("Gather", [0, np.array(axis, np.int64)], {}),
        ("Greater", [1, np.array(limit, np.int64)], {}),
    )

    def stretched(feeds: Arrays) -> Arrays:
        size, result = feeds[source.name].shape[axis], dict(feeds)
        for value in inputs:
            for at, dim in enumerate(value.type.tensor_type.shape.dim):
                array = result[value.name]
                if not dim.dim_value and bool(at) == bool(axis) and array.shape[at] == size:
                    result[value.name] = array.take(np.arange(limit + 1) % size, at)
        return result

    return Fault(f"{name} if axis {axis} of {source.name} exceeds {limit}", stretched)


KINDS: list[Callable[[Planter], Fault]] = [
    *(weight_scaled, one_element_changed, one_slice_zeroed, one_table_row_changed),
    *(weight_transposed, another_weight_used, number_changed, integer_off_by_one),
    *(attribute_changed, another_operator_used, operands_swapped, node_skipped),
    *(optional_input_dropped, another_value_read, rounded_to_float16, largest_values_clipped),
    *(wrong_for_one_index, wrong_beyond_a_size),
]
