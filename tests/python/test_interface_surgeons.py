"""What a case cannot show: results under new names, and what the file declares."""

import numpy as np
import onnx
import pytest
from support import ROOT, apply, graft, run


def apply_case(name, surgeon, folder):
    return apply(ROOT / "tests/cases" / f"{name}.onnxtxt", folder, "--surgeons", surgeon)[0]


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [("[a]", "[left]", "left b"), ("[a,b]", "[b,a]", "b a"), ("[a]", "[t]", "t b")],
)
def test_renamed_inputs_keep_their_roles(old, new, names, tmp_path):
    surgeon = f"RenameInputs(old_names={old}, new_names={new})"
    after = apply_case("RenameInputs/example", surgeon, tmp_path)
    feeds = dict(zip(names.split(), np.float32([[1, 2], [10, 30]]), strict=True))
    assert run(after, feeds)["y"].tolist() == [9, 28]


def test_an_input_that_is_returned_can_be_renamed_alone(tmp_path):
    surgeon = "RenameInputs(old_names=[a], new_names=[x])"
    after = apply_case("RenameInputs/input_is_returned", surgeon, tmp_path)
    results = run(after, {"x": np.float32([1, 2])})
    assert {name: y.tolist() for name, y in results.items()} == {"a": [1, 2], "y": [-1, -2]}


def test_exposed_codes_dequantise_to_the_old_output(tmp_path):
    after = apply_case(
        "ExposeQuantizedOutput/example", "ExposeQuantizedOutput(output_name=y)", tmp_path
    )
    codes, scale, zero = run(after, {"x": np.float32([[-1.1, 200]])}).values()
    assert (codes.dtype, scale.shape, zero.shape) == (np.int8, (1,), (1,))
    assert ((codes.astype(int) - zero) * scale).tolist() == [[-1, 62]]


def test_inferred_shapes_are_recorded(tmp_path):
    after = apply_case("InferShapes/example", "InferShapes", tmp_path)
    (info,) = after.graph.value_info
    assert onnx.helper.printable_value_info(info) == "%all[FLOAT, P + Sx4]"


def test_shapes_are_removed(tmp_path):
    assert not apply_case("RemoveShapes/example", "RemoveShapes", tmp_path).graph.value_info
    after = apply_case("RemoveShapes/example", "RemoveAllTensorValueShapes", tmp_path)
    (info,) = after.graph.value_info
    assert info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert not info.type.tensor_type.HasField("shape")


def test_sizes_reach_and_leave_inner_values(tmp_path):
    def inner_sizes(surgeons):
        (info,) = apply_case("InferShapes/example", surgeons, tmp_path).graph.value_info
        return [size.dim_value for size in info.type.tensor_type.shape.dim]

    fixed = "InferShapes, FixDimensions(sizes=[P=2, S=3])"
    assert inner_sizes(fixed) == [5, 4]
    assert inner_sizes(f"{fixed}, RenameInputDims(input_idx=0, dim_idx=0, dim_name=P)")[0] == 0


@pytest.mark.parametrize(
    ("surgeon", "complaint"),
    [
        ("FixDimensions(sizes=[P=-1])", "is not a size"),
        ('FixDimensions(sizes={"P": 1.5})', "is not a size"),
        ("FixDimensions(sizes=[P])", "has no ="),
        ("FixDimensions(sizes=[P=1, P=2])", "two sizes"),
        ("RenameInputs(old_names=[a,b], new_names=[c])", "go in pairs"),
        ("RenameInputDims(dim_idx=0, dim_name=N)", "needs input_name or input_idx"),
        ("ReblockMatMulNBits(node_names=[a], block_size=48)", "power of two"),
    ],
)
def test_bad_options_are_wrong_usage(surgeon, complaint, tmp_path):
    source = ROOT / "tests/cases/InferShapes/example.onnxtxt"
    done = graft("apply", source, "-o", tmp_path / "out.onnx", "--surgeons", surgeon, status=2)
    assert complaint in done.stderr
