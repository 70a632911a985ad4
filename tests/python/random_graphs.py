"""Random graphs of the operators that Simplify rewrites, with lookalikes among them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1


class Graph:
    """Each step adds a few nodes after a value, and knows the shape that they give."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick([9, 11, 13, 18, 21])
        self.nodes, self.constants, self.shapes, self.feeds = [], [], {}, {}
        self.inputs, self.count = [], 0

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, odds=0.5):
        return self.rng.random() < odds

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), self.name()))
        return self.constants[-1].name

    def weight(self, shape):
        fitting = [c.name for c in self.constants if c.data_type == 1 and c.dims == list(shape)]
        if fitting and self.chance(0.2):
            return self.pick(fitting)
        return self.constant(self.rng.uniform(0.5, 1, shape).astype(np.float32))

    def input(self, shape):
        name = self.name()
        sizes = [f"{name}_{a}" if self.chance(0.2) else n for a, n in enumerate(shape)]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes))
        self.feeds[name] = self.rng.standard_normal(shape).astype(np.float32)
        self.shapes[name] = tuple(shape)
        return name

    def op(self, op_type, inputs, shape, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [name := self.name()], **attributes))
        if shape is not None:
            self.shapes[name] = tuple(shape)
        return name

    def with_lists(self, op_type, x, shape, since, lists, **attributes):
        if self.opset < since:
            return self.op(op_type, [x], shape, **lists, **attributes)
        given = [self.constant(np.array(numbers, np.int64)) for numbers in lists.values()]
        return self.op(op_type, [x, *given], shape, **attributes)

    def spelled(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def like(self, x):
        shape = self.shapes[x]
        return self.pick([name for name, other in self.shapes.items() if other == shape])

    def transpose(self, x, shape):
        turns = [[0, 2, 3, 1], [0, 3, 1, 2]] if len(shape) == 4 else [[0, 2, 1]]
        usual = len(shape) in (3, 4) and self.chance(0.8)
        order = self.pick(turns) if usual else self.rng.permutation(len(shape)).tolist()
        return self.op("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def there_and_back(self, x, shape):
        turned = self.transpose(x, shape)
        back = np.argsort(self.nodes[-1].attribute[0].ints).tolist()
        for _ in range(self.rng.integers(1, 4)):
            turned = self.step(turned, [Graph.arithmetic, Graph.unary, Graph.pad, Graph.concat])
        return self.op("Transpose", [turned], [self.shapes[turned][a] for a in back], perm=back)

    def unary(self, x, shape):
        return self.op(self.pick(["Relu", "Tanh", "Neg", "Abs"]), [x], shape)

    def arithmetic(self, x, shape):
        if self.chance(0.3):
            return self.op(self.pick(["Add", "Sub", "Max"]), [x, self.like(x)], shape)
        axis = self.pick([1, len(shape) - 1, self.rng.integers(len(shape))])
        sizes = [n if a == axis or self.chance(0.1) else 1 for a, n in enumerate(shape)]
        sizes = sizes[self.pick([0, axis, len(shape)]) :]
        op_type = self.pick(["Add", "Sub", "Mul", "Div"])
        is_fed = op_type != "Div" and self.chance(0.15)
        operands = [x, self.input(sizes) if is_fed else self.weight(sizes)]
        return self.op(op_type, operands[:: self.pick([1] if op_type == "Div" else [1, -1])], shape)

    def norm(self, x, shape):
        if len(shape) < 2:
            return x
        return self.op("BatchNormalization", [x, *(self.weight([shape[1]]) for _ in "1234")], shape)

    def pad(self, x, shape):
        first = 2 if self.chance(0.8) else 0
        pads = [self.pick([0, 1, 2]) * (a >= first) for _ in "12" for a in range(len(shape))]
        grown = [n + pads[a] + pads[len(shape) + a] for a, n in enumerate(shape)]
        return self.with_lists("Pad", x, grown, 11, {"pads": pads})

    def window(self, x, shape):
        if len(shape) not in (3, 4):
            return x
        x = self.pad(x, shape) if self.chance() else x
        batch, channels, *space = self.shapes[x]
        kernel = [min(n, self.pick([1, 2, 3])) for n in space]
        stride, own = self.pick([1, 2]), int(min(kernel) > 1 and self.chance(0.3))
        sizes = [(n + 2 * own - k) // stride + 1 for n, k in zip(space, kernel, strict=True)]
        given = {"strides": [stride] * len(space), "pads": [own] * 2 * len(space)}
        op_type = self.pick(["Conv", "Conv", "ConvTranspose", "AveragePool", "MaxPool"])
        if op_type.endswith("Pool"):
            given |= {"count_include_pad": self.pick([0, 1])} if op_type == "AveragePool" else {}
            return self.op(op_type, [x], [batch, channels, *sizes], kernel_shape=kernel, **given)
        groups = self.pick([1, channels])
        sides = [2 * groups, channels // groups]
        if op_type == "ConvTranspose":
            sides, given = [channels, 2], {}
            sizes = [n + k - 1 for n, k in zip(space, kernel, strict=True)]
        inputs = [x, self.weight(sides + kernel), self.weight([2 * groups])][: self.pick([2, 3])]
        return self.op(op_type, inputs, [batch, 2 * groups, *sizes], group=groups, **given)

    def product(self, x, shape):
        columns = self.pick([shape[-1], 3])
        result = [*shape[:-1], columns]
        if len(shape) != 2 or self.chance():
            return self.op("MatMul", [x, self.weight([shape[-1], columns])], result)
        turns = self.pick([0, 1])
        weight = self.weight([shape[-1], columns][:: 1 - 2 * turns])
        bias = self.weight(self.pick([[], [columns], [shape[0], 1], result]))
        return self.op("Gemm", [x, weight, bias], result, transB=turns, alpha=0.5, beta=2.0)

    def slice(self, x, shape):
        for _ in range(self.pick([1, 2, 2, 3])):
            shape = list(self.shapes[x])
            axis = self.pick([len(shape) - 1, int(self.rng.integers(len(shape)))])
            step = self.pick([1, 1, 1, 2, -1, -2]) if self.opset >= 10 else 1
            start = self.pick([0, 0, 1, 2, -2] if step > 0 else [-1, 3])
            end = self.pick([END, END, -1, 2, 4] if step > 0 else [-END, 0])
            shape[axis] = len(range(shape[axis])[start:end:step])
            lists = {"starts": [start], "ends": [end], "axes": [self.spelled(axis, len(shape))]}
            lists |= {"steps": [step]} if step != 1 else {}
            x = self.with_lists("Slice", x, shape, 10, lists) if shape[axis] else x
        return x

    def concat(self, x, shape):
        axis = self.pick([len(shape) - 1, int(self.rng.integers(len(shape)))])
        joined = [n * (1 + (a == axis)) for a, n in enumerate(shape)]
        return self.op("Concat", [x, self.like(x)], joined, axis=self.spelled(axis, len(shape)))

    def split(self, x, shape):
        axis = self.pick([len(shape) - 1, int(self.rng.integers(len(shape)))])
        if shape[axis] < 2:
            return x
        sizes = [shape[axis] // 2, shape[axis] - shape[axis] // 2]
        parts = [[size if a == axis else n for a, n in enumerate(shape)] for size in sizes]
        first = self.with_lists("Split", x, parts[0], 13, {"split": sizes}, axis=axis)
        self.nodes[-1].output.append(second := self.name())
        self.shapes[second] = tuple(parts[1])
        if self.chance():
            return self.pick([first, second])
        return self.op("Concat", [first, second][:: self.pick([1, -1])], shape, axis=axis)

    def gather(self, x, shape):
        axis, kept = int(self.rng.integers(len(shape))), self.pick([[], [1]])
        index = self.spelled(self.rng.integers(shape[axis]), shape[axis])
        result = [*shape[:axis], *kept, *shape[axis + 1 :]]
        if not result:
            return x
        return self.op("Gather", [x, self.constant(np.full(kept, index))], result, axis=axis)

    def unit_axes(self, x, shape):
        for _ in range(self.pick([1, 2])):
            shape = list(self.shapes[x])
            units = [axis for axis, n in enumerate(shape) if n == 1]
            if units and len(shape) > 1 and self.chance():
                op_type, rank = "Squeeze", len(shape)
                del shape[axis := self.pick(units)]
            else:
                op_type, rank = "Unsqueeze", len(shape) + 1
                shape.insert(axis := int(self.rng.integers(rank)), 1)
            x = self.with_lists(op_type, x, shape, 13, {"axes": [self.spelled(axis, rank)]})
        return x

    def reduce(self, x, shape):
        axes = sorted(set(self.rng.integers(len(shape), size=2).tolist()))
        keeps = int(len(axes) == len(shape) or self.chance())
        result = [1 if a in axes else n for a, n in enumerate(shape) if keeps or a not in axes]
        lists = {"axes": [self.spelled(axis, len(shape)) for axis in axes]}
        return self.with_lists("ReduceMean", x, result, 18, lists, keepdims=keeps)

    def reshape(self, x, shape):
        if self.chance():
            return self.op("Reshape", [x, self.op("Shape", [self.like(x)], None)], shape)
        target = self.constant(np.array([0, -1], np.int64))
        return self.op("Reshape", [x, target], [shape[0], int(np.prod(shape[1:]))])

    def sequence(self, x, shape):
        if self.opset < 11:
            return x
        both = self.op("SequenceConstruct", [x, self.like(x)], None)
        place = self.constant(np.int64(self.rng.integers(-2, 2)))
        if self.chance():
            return self.op("SequenceAt", [both, place], shape)
        three = self.op("SequenceInsert", [both, self.like(x), place], None)
        axis = int(self.rng.integers(len(shape) + 1))
        stacked = [*shape[:axis], 3, *shape[axis:]]
        return self.op("ConcatFromSequence", [three], stacked, axis=axis, new_axis=1)

    def choice(self, x, shape):
        outer, known, branches = self.nodes, dict(self.shapes), {}
        for key in ("then_branch", "else_branch"):
            self.nodes, y = [], x
            for _ in range(self.pick([1, 2])):
                y = self.step(y, [Graph.unary, Graph.arithmetic, Graph.norm, Graph.choice])
            y = self.op("Identity", [y], shape)
            result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
            branches[key] = helper.make_graph(self.nodes, key, [], [result])
            self.shapes = dict(known)
        self.nodes = outer
        if self.chance():
            return self.op("If", [self.constant(np.bool_(self.chance()))], shape, **branches)
        mean = self.op("ReduceMean", [self.input([1])], None, keepdims=0)
        is_large = self.op("Greater", [mean, self.constant(np.float32(0.5))], None)
        return self.op("If", [is_large], shape, **branches)

    def step(self, x, kinds):
        y = self.pick(kinds)(self, x, self.shapes[x])
        if not self.shapes[y] or len(self.shapes[y]) > 5 or np.prod(self.shapes[y]) > 2000:
            del self.shapes[y]
            return x
        return y


STEPS = [
    *(Graph.transpose, Graph.there_and_back, Graph.unary, Graph.norm, Graph.window) * 2,
    *(Graph.arithmetic,) * 4,
    *(Graph.pad, Graph.product, Graph.slice, Graph.concat, Graph.split, Graph.gather),
    *(Graph.unit_axes, Graph.unit_axes, Graph.reduce, Graph.reshape, Graph.sequence, Graph.choice),
]


def random_model(seed, steps=30):
    """The model, and feeds for it."""
    graph = Graph(seed)
    sizes = graph.pick([[2, 3, 4, 5], [3, 3, 3, 3], [2, 1, 4], [3, 3, 3], [4, 6], [3, 3]])
    values = [graph.input(sizes)]
    for _ in range(steps):
        values.append(graph.step(values[-1] if graph.chance(0.85) else graph.pick(values), STEPS))
    read = {name for node in graph.nodes for name in node.input}
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * len(graph.shapes[name]))
        for name in dict.fromkeys(values[1:])
        if name in graph.shapes and (name not in read or name == values[-1] or graph.chance(0.05))
    ]
    whole = helper.make_graph(graph.nodes, "random", graph.inputs, outputs, graph.constants)
    model = helper.make_model(
        whole, ir_version=10, opset_imports=[helper.make_opsetid("", graph.opset)]
    )
    onnx.checker.check_model(model, full_check=True)
    return model, graph.feeds
