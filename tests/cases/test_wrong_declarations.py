"""Sizes that are declared anywhere but on the model's inputs decide no rewrite."""

import contextlib
import copy

import onnx
import pytest
from case import CASES, Case
from render import render
from support import apply

# Declarations are what these work on.
ABOUT_DECLARATIONS = {"FixDimensions", "InferShapes", "RemoveAllTensorValueShapes", "RemoveShapes"}
ABOUT_DECLARATIONS |= {"RenameInputDims", "RenameOutputDims"}
CHECKED = [p for p in CASES if p.parent.name not in ABOUT_DECLARATIONS and not Case(p).get("fails")]


def with_sizes(model, size):
    """Declares that size for every axis of the outputs and inner values whose rank is known."""
    model = copy.deepcopy(model)
    with contextlib.suppress(onnx.shape_inference.InferenceError):  # Some cases are malformed.
        model = onnx.shape_inference.infer_shapes(model)
    given = {value.name for value in (*model.graph.input, *model.graph.initializer)}
    for value in (*model.graph.value_info, *model.graph.output):
        for dim in () if value.name in given else value.type.tensor_type.shape.dim:
            dim.Clear()
            if size is not None:
                setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)
    return model


@pytest.mark.parametrize("path", CHECKED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_wrong_sizes_change_nothing(path, tmp_path):
    case = Case(path)
    model = case.model()
    dims = [dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim]
    a_name = next((dim.dim_param for dim in dims if dim.dim_param), 2)

    def result(size):
        before = with_sizes(model, size)
        after, report = apply(before, tmp_path, *case.flags())
        nodes = [line for line in render(after, before) if " = " in line]
        return nodes, [surgeon["applied"] for surgeon in report["surgeons"]]

    expected = result(None)
    assert result(1) == expected
    assert result(a_name) == expected
