"""Small changes to a model, which may keep its meaning, change it, or leave it invalid."""

import contextlib

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import all_nodes

SIBLINGS = [
    ["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"],
    ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"],
    ["And", "Or", "Xor"],
    ["Neg", "Abs", "Relu", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "Identity"],
    ["Sin", "Cos"],
    ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"],
    ["Softmax", "LogSoftmax"],
    ["Gather", "GatherElements"],
    ["Reshape", "Expand", "Tile"],
    ["LayerNormalization", "RMSNormalization"],
]


def true_constant(name):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(True)))


def untyped(names):
    return [helper.make_empty_tensor_value_info(name) for name in names]


def branch_on_true(nodes, results, outputs):
    branch = helper.make_graph(nodes, "branch", [], untyped(results))
    condition = f"{outputs[0]}_condition"
    choice = helper.make_node("If", [condition], outputs, then_branch=branch, else_branch=branch)
    return [true_constant(condition), choice]


class Mutator:
    """Each public method makes one change, or raises IndexError if it finds no place for it."""

    def __init__(self, model, random):
        self._model, self._graph, self._random = model, model.graph, random
        self._count = 0

    def _pick(self, choices):
        return self._random.choice(list(choices))

    def _name(self):
        self._count += 1
        return f"extra{self._count}"

    def _node(self, test=lambda node: True):
        return self._pick(filter(test, all_nodes(self._model)))

    def _inner_value(self):
        returned = {"", *(value.name for value in self._graph.output)}
        return self._pick(x for node in self._graph.node for x in node.output if x not in returned)

    def _edge(self):
        nodes = enumerate(self._graph.node)
        return self._pick(
            (at, node, i) for at, node in nodes for i, x in enumerate(node.input) if x
        )

    def _tensors(self):
        held = [a.t for n in all_nodes(self._model) for a in n.attribute if a.HasField("t")]
        return [*self._graph.initializer, *held]

    def _change_tensor(self, change):
        tensor = self._pick(self._tensors())
        array = numpy_helper.to_array(tensor)
        if array.dtype.kind not in "fiub" or array.size == 0:
            raise IndexError
        changed = np.asarray(change(array.copy())).astype(array.dtype)
        tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))

    def swap_operands(self):
        node = self._node(lambda node: len(node.input) > 1)
        a, b = self._random.sample(range(len(node.input)), 2)
        node.input[a], node.input[b] = node.input[b], node.input[a]

    def change_operator(self):
        node = self._node(lambda node: any(node.op_type in family for family in SIBLINGS))
        node.op_type = self._pick(next(family for family in SIBLINGS if node.op_type in family))

    def read_another_value(self):
        at, node, slot = self._edge()
        earlier = [x for other in self._graph.node[:at] for x in other.output]
        given = [value.name for value in (*self._graph.input, *self._graph.initializer)]
        node.input[slot] = self._pick(["", *given, *earlier])

    def insert_node(self):
        at, node, slot = self._edge()
        op, name = self._pick(["Identity", "Neg", "Abs", "Not", "Transpose"]), self._name()
        source, node.input[slot] = node.input[slot], name
        self._graph.node.insert(at, helper.make_node(op, [source], [name]))

    def return_inner_value(self):
        self._graph.output.extend(untyped([self._inner_value()]))

    def read_inner_value(self):
        name = self._name()
        self._graph.node.append(helper.make_node("Abs", [self._inner_value()], [name]))
        self._graph.output.extend(untyped([name]))

    def capture_inner_value(self):
        inside, name = self._name(), self._name()
        copy = helper.make_node("Identity", [self._inner_value()], [inside])
        self._graph.node.extend(branch_on_true([copy], [inside], [name]))
        self._graph.output.extend(untyped([name]))

    def move_into_branch(self):
        start = self._pick(range(len(self._graph.node)))
        nodes = self._graph.node[start:]
        made = {x for node in nodes for x in node.output}
        returned = dict.fromkeys(v.name for v in self._graph.output if v.name in made)
        inside = {name: self._name() for name in returned}
        if not inside or any(a.HasField("g") for node in nodes for a in node.attribute):
            raise IndexError
        for names in (field for node in nodes for field in (node.input, node.output)):
            names[:] = [inside.get(name, name) for name in names]
        replacement = branch_on_true(nodes, list(inside.values()), list(inside))
        del self._graph.node[start:]
        self._graph.node.extend(replacement)

    def change_attribute(self):
        held = self._pick(a for node in all_nodes(self._model) for a in node.attribute)
        if held.type == AttributeProto.INT:
            held.i = self._pick([0, 1, -1, held.i + 1, held.i - 1, held.i * 2])
        elif held.type == AttributeProto.FLOAT:
            held.f = self._pick([0, 1, held.f * 2, held.f + 0.5, -held.f])
        elif held.type == AttributeProto.INTS:
            held.ints[:] = self._random.sample(list(held.ints), len(held.ints))
        else:
            raise IndexError

    def drop_attribute(self):
        node = self._node(lambda node: node.attribute)
        node.attribute.remove(self._pick(node.attribute))

    def add_attribute(self):
        node = self._node(lambda node: attributes_to_add(node))
        name, kind = self._pick(attributes_to_add(node))
        values = [0.5, 2.0] if kind == AttributeProto.FLOAT else [0, 1, 1, 1, 2, -1]
        node.attribute.append(helper.make_attribute(name, self._pick(values)))

    def change_constant(self):
        self._change_tensor(self._pick([lambda x: x + 1, lambda x: x * 2, lambda x: x * 0]))

    def change_one_element(self):
        def change(array):
            at = self._random.randrange(array.size)
            array.flat[at] = np.array(self._pick([0, 1, 2, -1, -2])).astype(array.dtype)
            return array

        self._change_tensor(change)

    def reshape_constant(self):
        self._change_tensor(
            self._pick(
                [
                    lambda x: x[None],
                    lambda x: x[None, None, None, None],
                    lambda x: x[..., None],
                    lambda x: x.flat[:1],
                    lambda x: x.flat[0],
                    np.flip,
                ]
            )
        )

    def let_callers_override(self):
        given = {value.name for value in self._graph.input}
        tensor = self._pick(t for t in self._graph.initializer if t.name not in given)
        self._graph.input.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
        if self._random.random() < 0.5 and tensor.data_type == TensorProto.FLOAT:
            self._graph.initializer.remove(tensor)

    def hold_in_constant_node(self):
        given = {value.name for value in self._graph.input}
        tensor = self._pick(t for t in self._graph.initializer if t.name not in given)
        self._graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        self._graph.initializer.remove(tensor)

    def change_input_shape(self):
        sizes = self._pick(self._graph.input).type.tensor_type.shape.dim
        size = self._pick(sizes)
        self._pick(
            [
                lambda: setattr(size, "dim_value", 1),
                lambda: setattr(size, "dim_value", 2 * size.dim_value or 3),
                lambda: setattr(size, "dim_param", "other"),
                lambda: sizes.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1)),
                lambda: sizes.remove(size),
            ]
        )()

    def change_float_type(self):
        dtype = np.dtype(self._pick(["float16", "float64"]))
        code = helper.np_dtype_to_tensor_dtype(dtype)
        for value in (*self._graph.input, *self._graph.output, *self._graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                value.type.tensor_type.elem_type = code
        for tensor in self._tensors():
            if tensor.data_type == TensorProto.FLOAT:
                array, limits = numpy_helper.to_array(tensor), np.finfo(dtype)
                array = np.where(np.isinf(array), array, array.clip(limits.min, limits.max))
                tensor.CopyFrom(numpy_helper.from_array(array.astype(dtype), tensor.name))
        for held in (a for node in all_nodes(self._model) for a in node.attribute):
            if held.name == "to" and held.i == TensorProto.FLOAT:
                held.i = code

    def change_opset(self):
        standard = self._pick(entry for entry in self._model.opset_import if not entry.domain)
        standard.version = self._pick([11, 13, 14, 17, 18, 20, 21, 23, 24])


MUTATIONS = [name for name in vars(Mutator) if not name.startswith("_")]
KEEP_MEANING = {"return_inner_value", "read_inner_value", "capture_inner_value"}
KEEP_MEANING |= {"move_into_branch", "hold_in_constant_node"}


def attributes_to_add(node):
    present = {held.name for held in node.attribute}
    known = NUMERIC_ATTRIBUTES.get((node.domain, node.op_type), {})
    return [(name, kind) for name, kind in sorted(known.items()) if name not in present]


def numeric_attributes():
    known = {}
    for schema in get_all_operator_schema():
        for name, held in schema.attributes.items():
            if int(held.type) in (AttributeProto.INT, AttributeProto.FLOAT):
                known.setdefault((schema.domain, schema.name), {})[name] = int(held.type)
    return known


NUMERIC_ATTRIBUTES = numeric_attributes()


def mutate(model, random):
    """Make up to three changes, and return their names."""
    mutator, done = Mutator(model, random), []
    chosen = random.sample(MUTATIONS, random.choice([1, 2, 2, 3]))
    # Branches are made last, since a fault in the one that does not run would go unnoticed.
    for name in sorted(chosen, key=("move_into_branch", "capture_inner_value").__contains__):
        with contextlib.suppress(IndexError):
            getattr(mutator, name)()
            done.append(name)
    return done
