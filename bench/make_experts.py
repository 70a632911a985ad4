"""Write a model that transposes each expert's weight and stacks them, for folding to do once."""

import argparse

import numpy as np
from make_decoder import Weight, save, uniform
from onnx import GraphProto, TensorProto, helper

LAYERS, EXPERTS, HIDDEN, WIDTH = 8, 32, 2048, 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    graph, half = GraphProto(name="experts"), TensorProto.FLOAT16
    weights = [Weight("front", TensorProto.INT64, [1], [np.array([0])])]

    def op(kind: str, *inputs: str, axis: int | None = None) -> str:
        output = f"{kind}_{len(graph.node)}"
        graph.node.append(helper.make_node(kind, inputs, [output], axis=axis))
        return output

    x = "x"
    for layer in range(LAYERS):
        for part, shape in (("up", [WIDTH, HIDDEN]), ("down", [HIDDEN, WIDTH])):
            names = [f"layers.{layer}.experts.{expert}.{part}" for expert in range(EXPERTS)]
            for name in names:
                elements = uniform([len(weights)], HIDDEN * WIDTH, 0, 0.02)
                weights.append(Weight(name, half, shape, elements))
            slabs = [op("Unsqueeze", op("Transpose", name), "front") for name in names]
            x = op("MatMul", x, op("Concat", *slabs, axis=0))
    graph.input.append(helper.make_tensor_value_info("x", half, [EXPERTS, "tokens", HIDDEN]))
    graph.output.append(helper.make_tensor_value_info(x, half, [EXPERTS, "tokens", HIDDEN]))
    save(graph, weights, parser.parse_args().output, external=True)


if __name__ == "__main__":
    main()
