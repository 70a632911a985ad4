"""ONNX's own node tests as models of constants, and a way to fold many of them in one run."""

import collections
import functools
import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from support import all_nodes, apply

NodeTest = collections.namedtuple("NodeTest", "name model expected rtol atol")


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


@functools.cache
def node_tests():
    """All that take and give tensors, with their inputs made initializers."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = collect_testcases()
    tests = []
    for case in cases:
        graph = case.model.graph
        if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
            continue
        inputs, outputs = case.data_sets[0]
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        model.ir_version = max(model.ir_version, 4)  # Before it, initializers had to be inputs.
        for opset in model.opset_import:
            if not opset.domain:
                opset.version = max(opset.version, 7)  # The oldest that graft rewrites.
        del model.graph.input[:]
        for value, given in zip(graph.input, inputs, strict=True):
            model.graph.initializer.append(numpy_helper.from_array(as_array(given), value.name))
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        tests.append(NodeTest(case.name, model, [*map(as_array, outputs)], case.rtol, case.atol))
    return tests


def stored_outputs(graph):
    """By name, the values that are initializers or copies of them."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            stored[node.output[0]] = node.attribute[0].t
    return stored


def fold_each(models, folder):
    """For each model, its outputs after FoldConstants, or None if any is still computed.

    Models of one opset are put side by side in one graph.
    """
    batches = collections.defaultdict(list)
    for index, model in enumerate(models):
        opsets = tuple(sorted((opset.domain, opset.version) for opset in model.opset_import))
        # A nested graph would lose sight of the renamed values around it.
        is_flat = len(list(all_nodes(model))) == len(model.graph.node)
        batches[opsets, None if is_flat else index].append(index)

    results = [None] * len(models)
    for (opsets, _), indices in batches.items():
        parts = [models[index].graph for index in indices]
        if len(parts) > 1:
            parts = [onnx.compose.add_prefix_graph(part, f"{i}/") for i, part in enumerate(parts)]
        whole = helper.make_model(
            helper.make_graph([], "all", [], []),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        )
        for part in parts:
            whole.graph.node.extend(part.node)
            whole.graph.initializer.extend(part.initializer)
            whole.graph.output.extend(part.output)
        folded, _ = apply(whole, folder, "--surgeons", "FoldConstants")
        stored = stored_outputs(folded.graph)
        for index, part in zip(indices, parts, strict=True):
            if all(value.name in stored for value in part.output):
                results[index] = [as_array(stored[value.name]) for value in part.output]
    return results
