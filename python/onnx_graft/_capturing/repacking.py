"""Has an export read its quantised weights as they are, with no rounding."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_graft._capturing import steps
from onnx_graft._capturing.blocks import Blocks, blocks_of, is_quantized
from onnx_graft._capturing.errors import some_of
from onnx_graft._capturing.export import Component, Export

KERNEL_BLOCK_SIZES = (128, 64, 32, 16)
CODE_TYPES = {2: ir.DataType.UINT4, 4: ir.DataType.UINT4, 8: ir.DataType.UINT8}


def repack(export: Export) -> None:
    widened = []
    for component in export.components.values():
        for value in component.values_of_weights():
            step = component.weights[value.name]
            if not is_quantized(step):
                continue
            blocks = blocks_of(step)
            if not blocks or not _Weight(component, value, blocks).repack():
                widened.append(value.name)
        component.drop_what_is_unused()
    if widened:
        export.warnings.append(
            f"the export reads {some_of(widened)} in a way that no quantised operator does, so"
            " these are written as floats of the same values"
        )


def _setting(node: Any, name: str, default: float) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def _products_with(matrix: Any, inner_axis: int) -> list[Any] | None:
    """The nodes that read the matrix, if each multiplies by it and sums over `inner_axis`."""
    products = []
    for node, slot in matrix.uses():
        is_plain = all(_setting(node, name, 1) == 1 for name in ("alpha", "beta"))
        if node.op_type == "Transpose" and list(_setting(node, "perm", 0) or (1, 0)) == [1, 0]:
            if (further := _products_with(node.outputs[0], 1 - inner_axis)) is None:
                return None
            products += further
        elif (
            (node.op_type in ("MatMul", "Gemm") and not node.domain and slot == 1 and is_plain)
            and not _setting(node, "transA", 0)
            and _setting(node, "transB", 0) == inner_axis
        ):
            products.append(node)
        else:
            return None
    return products


class _Weight:
    def __init__(self, component: Component, value: Any, blocks: Blocks) -> None:
        self._component, self._value, self._blocks = component, value, blocks
        self._graph = component.model.graph

    def repack(self) -> bool:
        blocks = self._blocks
        inputs = blocks.codes.shape[blocks.axis]
        sizes = [size for size in KERNEL_BLOCK_SIZES if blocks.size % size == inputs % size == 0]
        is_matrix = len(blocks.codes.shape) == 2
        if is_matrix and sizes and (products := _products_with(self._value, blocks.axis)):
            self._multiply(products, blocks.transposed((1 - blocks.axis, blocks.axis)), sizes[0])
        elif not blocks.order:
            self._dequantize()
        else:
            return False
        return True

    def _part(self, name: str, step: steps.Step) -> Any:
        return self._component.add_weight(f"{self._value.name}_{name}", step)

    def _add(self, before: Any, op: str, inputs: list[Any], domain: str = "", **given: Any) -> Any:
        node = ir.node(op, inputs, given, domain=domain)
        before.graph.insert_before(before, node)
        return node.outputs[0]

    def _multiply(self, products: list[Any], blocks: Blocks, size: int) -> None:
        blocks, bits = blocks.with_size(size), blocks.bits
        outputs, inputs = blocks.codes.shape
        shape = (outputs, inputs // size, size * bits // 8)
        parts = [
            self._part("codes", steps.reshape(steps.pack(blocks.codes, bits), shape)),
            self._part("scales", steps.cast(blocks.scales, self._value.dtype)),
            self._part("zero_points", steps.pack(blocks.zeros, bits)),
        ]
        order = None
        if blocks.order:
            name = f"{self._value.name}_order"
            order = ir.val(name, const_value=ir.tensor(np.array(blocks.order, np.int64), name=name))
            self._graph.register_initializer(order)
        self._graph.opset_imports.setdefault("com.microsoft", 1)
        sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": size}
        for product in products:
            rows, _, *bias = product.inputs
            if order is not None:
                rows = self._add(product, "Gather", [rows, order], axis=-1)
            result = self._add(product, "MatMulNBits", [rows, *parts], "com.microsoft", **sizes)
            if any(value is not None for value in bias):
                result = self._add(product, "Add", [result, *bias])
            old = product.outputs[0]
            result.name, result.type, result.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(result, replace_graph_outputs=True)

    def _dequantize(self) -> None:
        # The codes stay in the order in which they are stored, with the blocks last.
        rank, axis = len(self._blocks.codes.shape), self._blocks.axis
        order = (*range(axis), *range(axis + 1, rank), axis)
        blocks = self._blocks.transposed(order)
        parts = [
            self._part("codes", steps.cast(blocks.codes, CODE_TYPES[blocks.bits])),
            self._part("scales", steps.cast(blocks.scales, self._value.dtype)),
            self._part("zero_points", steps.cast(blocks.zeros, CODE_TYPES[blocks.bits])),
        ]
        first = self._graph[0]
        result = self._add(first, "DequantizeLinear", parts, axis=rank - 1, block_size=blocks.size)
        if axis != rank - 1:
            result = self._add(first, "Transpose", [result], perm=np.argsort(order).tolist())
        self._value.replace_all_uses_with(result)
