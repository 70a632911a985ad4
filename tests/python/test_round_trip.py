"""With no surgeon, a model comes back the same."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from stored_models import bare, bytes_of, info, model_of, move_out, nested, save
from support import graft

DTYPES = [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118
SUB_BYTE = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}
SUB_BYTE |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


def round_trip(model, folder, through=None):
    source = save(model, folder / "in.onnx")
    if through:
        graft("apply", source, "-o", folder / through)
        source = folder / through
    graft("apply", source, "-o", folder / "out.onnx")
    return bare(folder / "out.onnx")


def tensor_of(dtype, count, raw):
    code = getattr(TensorProto, dtype)
    numbers = np.arange(count) % 2 if dtype in SUB_BYTE else np.arange(count) % 7 + 1
    if dtype in ("INT8", "INT16", "INT32", "INT64", "FLOAT", "DOUBLE", "FLOAT16"):
        numbers = numbers - 4
    array = numbers.astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(code))
    name = f"{dtype}_{count}_{raw}"
    if raw:
        return numpy_helper.from_array(array, name)
    return helper.make_tensor(name, code, [count], array)


def annotate(message):
    message.doc_string = f"about {type(message).__name__} \N{SNOWMAN}\n"
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="z", value="last first")
        message.metadata_props.add(key="a", value="")
    return message


def sparse(name, count=3):
    values = numpy_helper.from_array(np.ones(count, np.float32), name)
    indices = numpy_helper.from_array(np.arange(count, dtype=np.int64) * 2, "where")
    return helper.make_sparse_tensor(values, indices, [2 * count])


def function(overload=""):
    scale = helper.make_node("Constant", [], ["k"])
    scale.attribute.append(helper.make_attribute_ref("value_float", AttributeProto.FLOAT))
    scale.attribute[0].ref_attr_name = "factor"
    return helper.make_function(
        "local",
        "Scale",
        ["a"],
        ["b"],
        [scale, helper.make_node("Mul", ["a", "k"], ["b"])],
        [helper.make_opsetid("", 21)],
        attributes=["unused"],
        attribute_protos=[
            helper.make_attribute("factor", 2.5),
            helper.make_attribute("table", tensor_of("INT4", 3, False)),
        ],
        overload=overload or None,
    )


def kitchen_sink():
    element = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n + 1", None, -1, "?"])
    element.denotation = "IMAGE"
    element.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    sequence = helper.make_sequence_type_proto(element)
    types = {
        "image": element,
        "sequence": sequence,
        "optional": helper.make_optional_type_proto(sequence),
        "map": helper.make_map_type_proto(TensorProto.STRING, element),
        "sparse": helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [3]),
        "unranked": helper.make_tensor_type_proto(TensorProto.FLOAT, None),
        "dtype of the future": helper.make_tensor_type_proto(99, []),
    }
    branch = helper.make_graph(
        [annotate(helper.make_node("Add", ["default", "inner"], ["sum"]))],
        "branch",
        [],
        [info("sum")],
        [tensor_of("FLOAT", 2_000, True), numpy_helper.from_array(np.ones(2, "f"), "inner")],
    )
    unknown = helper.make_node(
        "Mystery",
        ["image", "", "sequence", ""],
        ["", "found / \N{GREEK SMALL LETTER ALPHA}", ""],
        "a name",
        domain="com.example",
        z_int=-(2**63),
        float=float("inf"),
        string=b"\xff\0",
        tensor=annotate(tensor_of("FLOAT", 3_000, False)),
        sparse=sparse("in attribute"),
        graph=annotate(branch),
        type=sequence,
        ints=[1, 2],
        floats=[0.5],
        strings=["", "b"],
        tensors=[tensor_of("INT8", 5_000, True), tensor_of("INT8", 1, True)],
        sparses=[sparse("in a list")],
        graphs=[branch, branch],
        types=[element, sequence],
    )
    unknown.attribute.add(name="empty", type=AttributeProto.INTS)
    annotate(unknown.attribute[0])
    unknown.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    model = model_of(
        [
            annotate(unknown),
            helper.make_node("Scale", ["default"], ["scaled"], domain="local", overload="v2"),
            helper.make_node("Neg", ["scaled"], ["y"], domain="ai.onnx"),
        ],
        [*(annotate(helper.make_value_info(*pair)) for pair in types.items()), info("default")],
        [annotate(info("y")), info("default"), info("y")],
        initializer=[
            helper.make_tensor("words", TensorProto.STRING, [2], [b"", b"x" * 5_000]),
            annotate(numpy_helper.from_array(np.ones(2, np.float32), "default")),
            TensorProto(name="future", data_type=99, dims=[7], raw_data=b"?" * 5_000),
            TensorProto(
                name="part", data_type=1, dims=[9_000], segment={"end": 2}, float_data=[1] * 2_000
            ),
        ],
        sparse_initializer=[sparse("few"), sparse("many", 2_000)],
        value_info=[info("stray"), annotate(info("scaled")), info("default"), info("scaled", [9])],
    )
    annotation = model.graph.quantization_annotation.add(tensor_name="y")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="default")
    model.functions.extend([annotate(function("v2")), function()])
    model.functions[0].value_info.append(info("k", []))
    model.opset_import.add(domain="com.example", version=3)
    model.opset_import.add(domain="local", version=1)
    model.training_info.add(algorithm=branch).update_binding.add(key="default", value="sum")
    model.configuration.add(name="pair", num_devices=2)
    model.producer_name, model.producer_version = "someone", "1.2"
    model.domain, model.model_version = "org.example", 7
    annotate(model.graph)
    return annotate(model)


def test_everything_that_a_model_can_hold(tmp_path):
    model = kitchen_sink()
    assert round_trip(model, tmp_path) == model


def test_fields_from_a_later_onnx(tmp_path):
    model, later = kitchen_sink(), b"\xfa\x07\x03new"
    graph = model.graph
    for part in (model, graph, graph.node[0], graph.node[0].attribute[0], graph.initializer[1]):
        part.MergeFromString(later)
    assert round_trip(model, tmp_path).SerializeToString() == model.SerializeToString()


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
def test_every_dtype(tmp_path, raw):
    tensors = [tensor_of(dtype, count, raw) for dtype in DTYPES for count in (0, 1, 5, 20_001)]
    model = model_of([], initializer=tensors)
    assert round_trip(model, tmp_path) == model


def test_a_typed_field_in_several_runs(tmp_path):
    def field(number, body):
        size, prefix = len(body), b""
        while size > 127:
            prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
        return bytes([number << 3 | 2]) + prefix + bytes([size]) + body

    first = TensorProto(name="w", data_type=1, dims=[4_000], float_data=range(2_000))
    second = TensorProto(float_data=range(2_000, 4_000))
    pieces = field(7, field(5, first.SerializeToString() + second.SerializeToString()))
    (tmp_path / "in.onnx").write_bytes(model_of([]).SerializeToString() + pieces)
    graft("apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx")
    assert list(bare(tmp_path / "out.onnx").graph.initializer[0].float_data) == list(range(4_000))


def test_external_tensors_move_wherever_they_are(tmp_path):
    def holders(model):
        attributes = {a.name: a for a in model.graph.node[0].attribute}
        return [
            attributes["graph"].g.initializer[0],
            attributes["tensors"].tensors[0],
            model.graph.sparse_initializer[1].values,
            model.graph.sparse_initializer[1].indices,
            model.training_info[0].algorithm.initializer[0],
        ]

    model = kitchen_sink()
    for tensor in holders(model):
        move_out(tensor, tmp_path / "a", "old.bin")
    graft("apply", save(model, tmp_path / "a" / "m.onnx"), "-o", tmp_path / "b" / "m.onnx")
    result = bare(tmp_path / "b" / "m.onnx")
    for tensor in holders(result):
        assert tensor.external_data[0].value == "m.onnx.data"
        tensor.raw_data = bytes_of(tensor, tmp_path / "b")
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    assert result == kitchen_sink()


def test_unsorted_nodes_are_sorted(tmp_path):
    model = nested(1)
    model.graph.input.pop()
    model.graph.node.extend(
        [
            helper.make_node("Neg", ["k"], ["x"]),
            helper.make_node("Constant", [], ["k"], value_int=1),
        ]
    )
    assert [n.op_type for n in round_trip(model, tmp_path).graph.node] == ["Constant", "Neg", "If"]


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
def test_text_keeps_every_dtype(tmp_path, raw):
    dtypes = [dtype for dtype in DTYPES if not (raw and SUB_BYTE.get(dtype) == 6)]
    tensors = [tensor_of(dtype, count, raw) for dtype in dtypes for count in (0, 5)]
    tensors.append(helper.make_tensor("none", TensorProto.STRING, [0], []))
    tensors.append(helper.make_tensor("some", TensorProto.STRING, [2], [b'a"\\', b"\n"]))
    result = round_trip(model_of([], initializer=tensors), tmp_path, "m.onnxtxt")
    for before, after in zip(tensors, result.graph.initializer, strict=True):
        assert (after.name, after.data_type) == (before.name, before.data_type)
        assert numpy_helper.to_array(after).tolist() == numpy_helper.to_array(before).tolist()


def test_text_keeps_graphs_functions_and_their_defaults(tmp_path):
    model = nested(2)
    model.functions.append(function("v2"))
    model.metadata_props.add(key="a", value='"b"')
    result = round_trip(model, tmp_path, "m.onnxtxt")
    assert onnx.printer.to_text(result) == onnx.printer.to_text(model)
    defaults = result.functions[0].attribute_proto
    assert defaults == model.functions[0].attribute_proto


def test_text_with_external_data(tmp_path):
    tensor = tensor_of("UINT4", 5_000, True)
    source = save(model_of([], initializer=[tensor]), tmp_path / "in.onnx", "w.bin")
    graft("apply", source, "-o", tmp_path / "text" / "m.onnxtxt")
    graft("apply", tmp_path / "text" / "m.onnxtxt", "-o", tmp_path / "out.onnx")
    assert bytes_of(bare(tmp_path / "out.onnx").graph.initializer[0], tmp_path) == tensor.raw_data


@pytest.mark.parametrize(
    ("add", "named"),
    [
        (lambda m: m.graph.sparse_initializer.append(sparse("s")), 'the sparse weight "s"'),
        (lambda m: m.graph.initializer.append(tensor_of("FLOAT6E2M3", 4, True)), "float6e2m3"),
        (lambda m: m.graph.quantization_annotation.add(), "quantization annotations"),
        (lambda m: m.training_info.add(), "training information"),
        (lambda m: m.graph.node.append(helper.make_node("A", [], ["a"], s=b"\0")), "zero byte"),
    ],
)
def test_text_refuses_what_it_would_lose(tmp_path, add, named):
    model = model_of([])
    add(model)
    done = graft("apply", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "m.onnxtxt", status=1)
    assert named in done.stderr
    assert not (tmp_path / "m.onnxtxt").exists()


def test_text_warns_of_lost_annotations(tmp_path):
    source = save(model_of([annotate(helper.make_node("A", [], ["a"]))]), tmp_path / "m.onnx")
    assert "left out" in graft("apply", source, "-o", tmp_path / "m.onnxtxt").stderr
