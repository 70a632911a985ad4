"""--config: lists, passes and workflows as Olive reads them."""

import json

import numpy as np
import onnx
import pytest
from experts import DenseModel, nbits
from packaging_kit import composite_package, contents, decoder, operators, report_of, save
from support import graft, nodes_of

GQA, RMS, LAYER = (
    "AttentionToGroupQueryAttention",
    "FuseSkipRMSNormalization",
    "FuseSkipLayerNormalization",
)
MERGE = "DeduplicateInitializers"


def surgeries(*names):
    return [{"surgeon": name} for name in names]


def a_pass(*names, **settings):
    return {"type": "GraphSurgeries", "surgeries": surgeries(*names), **settings}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(decoder(), tmp_path / "export" / "net.onnx")


@pytest.fixture
def configure(tmp_path):
    def write(config):
        data = config if isinstance(config, bytes) else json.dumps(config).encode()
        (tmp_path / "config.json").write_bytes(data)
        return "--config", "config.json"

    return write


@pytest.fixture
def dry_run(tmp_path, configure):
    return lambda config: report_of(tmp_path, "export/net.onnx", "--dry_run", *configure(config))


def steps(report):
    return [step["name"] for step in report["models"][0]["surgeons"]]


@pytest.mark.parametrize(
    "config",
    [
        surgeries(RMS, GQA),
        surgeries(RMS.lower(), GQA.upper()),
        {"surgeries": surgeries(RMS, GQA)},
        a_pass(RMS, GQA),
        {"Type": "graphsurgeries", "config": {"surgeries": surgeries(RMS, GQA)}},
        a_pass(RMS, GQA, config={"surgeries": []}),
        {"passes": {"p": [a_pass(RMS, GQA)]}, "cache_dir": "cache", "no_artifacts": True},
        b"\xef\xbb\xbf// note\r\n"
        + json.dumps(a_pass(RMS, GQA), indent=1).replace("\n", "\r\n").encode(),
    ],
)
def test_every_form_reads_the_same(dry_run, config):
    report = dry_run(config)
    assert steps(report) == [RMS, GQA, MERGE]
    assert report["warnings"] == []


def test_passes_run_in_file_order(dry_run):
    passes = {"z": a_pass(RMS, remove_duplicate_initializers=False), "a": a_pass(GQA, RMS)}
    assert steps(dry_run({"passes": passes})) == [RMS, GQA, RMS, MERGE]


@pytest.mark.parametrize(
    ("options", "flags", "has_bias"),
    [
        ({}, (), False),
        ({"padding": None, "supported_dtypes": ["float"]}, (), False),
        ({"padding": "any"}, (), True),
        ({}, ("--padding", "any"), True),
        ({"padding": "right"}, ("--padding", "any"), False),
        ({}, ("--exact",), True),
    ],
)
def test_padding_is_right_by_default(configure, options, flags, has_bias):
    config = configure([{"surgeon": GQA, **options}])
    graft("apply", "export/net.onnx", "-o", "out.onnx", *config, *flags)
    fused = nodes_of(onnx.load("out.onnx"), "GroupQueryAttention")
    assert [any(node.input[10:11]) for node in fused] == [has_bias] * 2


def test_clip_is_lowered_in_bfloat16_only(tmp_path, configure):
    (tmp_path / "clip.onnxtxt").write_text(
        """<ir_version: 10, opset_import: ["" : 21]>
        g (float[2] a, float low, bfloat16[2] b, bfloat16 floor) => (float[2] x, bfloat16[2] y) {
          x = Clip(a, low)
          y = Clip(b, floor)
        }"""
    )
    graft("apply", "clip.onnxtxt", "-o", "out.onnx", *configure(surgeries("ClipToMinMax")))
    assert [node.output[0] for node in nodes_of(onnx.load("out.onnx"), "Clip")] == ["x"]


def test_what_is_ignored_is_said(dry_run):
    first = a_pass(save_as_external=True) | {"surgeries": [{"surgeon": GQA, "paddin": "any"}]}
    passes = {"p": [first, a_pass(RMS)], "quantize": {"type": "OnnxQuantization"}}
    report = dry_run({"passes": passes, "builds": {"b": {"pipeline": ["p"]}}})
    warnings = "\n".join(report["warnings"])
    for part in ['"paddin"', "passes.p[0].save_as_external", "runs the first", "passes.quantize"]:
        assert part in warnings


def test_strict_does_not_ask_for_duplicates(configure):
    graft(
        "apply",
        "export/net.onnx",
        "--dry_run",
        "--strict",
        *configure(surgeries(RMS, RMS)),
        status=1,
    )
    graft("apply", "export/net.onnx", "--dry_run", "--strict", *configure([]))


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        ({}, {"net.onnx", "net.onnx.data"}),
        ({"save_as_external_data": False}, {"net.onnx"}),
        ({"save_as_external_data": "True", "size_threshold": "1e6"}, {"net.onnx"}),
        ({"external_data_name": "weights.bin"}, {"net.onnx", "weights.bin"}),
        ({"save_as_external_data": True, "size_threshold": 1 << 20}, {"net.onnx"}),
    ],
)
def test_a_workflow_supplies_paths_and_layout(tmp_path, configure, settings, files):
    workflow = {
        "input_model": {"type": "ONNXModel", "config": {"model_path": "export/net.onnx"}},
        "passes": {"fuse": a_pass(GQA, **settings)},
        "output_dir": "fused",
    }
    graft("apply", *configure(workflow))
    assert set(contents(tmp_path / "fused")) == files
    assert "GroupQueryAttention" in operators("fused/net.onnx")


def test_a_file_for_each_tensor_in_a_package(tmp_path, configure):
    composite_package(tmp_path / "in")
    config = configure(a_pass(save_as_external_data=True, all_tensors_to_one_file=False))
    graft("apply", "in", "-o", "out", *config)
    assert set(contents(tmp_path / "out/vision_encoder")) == {"model.onnx", "gamma"}


def fused_components(folder):
    return [
        name
        for name in ("decoder", "vision_encoder")
        if any(op.startswith("Skip") for op in operators(folder / name / "model.onnx"))
    ]


@pytest.fixture
def composite(tmp_path):
    composite_package(tmp_path / "in")
    return {
        "input_model": {"type": "CompositeModel", "model_path": "in"},
        "passes": {"norms": a_pass(RMS, LAYER)},
        "output_dir": "out",
    }


BOTH = ["decoder", "vision_encoder"]


@pytest.mark.parametrize(
    ("builds", "outputs"),
    [
        ({}, {"out": BOTH}),
        ({"text": {"components": ["decoder"]}}, {"out": ["decoder"]}),
        ({"a": {"components": ["decoder"]}, "b": {"components": BOTH[1:]}}, {"out": BOTH}),
        ({"a": {"components": ["decoder"]}, "b": {}}, {"out/a": ["decoder"], "out/b": BOTH}),
        (
            {
                "_default": {"pipeline": ["norms"], "output_dir": "all"},
                "a": {"components": ["decoder"]},
                "b": {"pipeline": [], "output_dir": "own"},
            },
            {"all/a": ["decoder"], "own": []},
        ),
    ],
)
def test_builds(tmp_path, configure, composite, builds, outputs):
    graft(
        "apply", *configure(composite | {"builds": {"_default": {"pipeline": ["norms"]}} | builds})
    )
    assert {name: fused_components(tmp_path / name) for name in outputs} == outputs
    for name in outputs:
        assert contents(tmp_path / name).keys() == contents(tmp_path / "in").keys()


def test_one_failing_build_stops_them_all(tmp_path, configure, composite):
    composite["builds"] = {
        "good": {"pipeline": ["norms"]},
        "bad": {"pipeline": ["norms"], "components": ["decoder"]},
    }
    graft("apply", *configure(composite), "--strict", status=1)
    assert not (tmp_path / "out").exists()


def test_components_listed_one_by_one(tmp_path, configure, composite):
    composite["input_model"] = {
        "type": "CompositeModel",
        "model_component_names": ["text", "eyes"],
        "model_components": [
            {"type": "ONNXModel", "model_path": f"in/{n}/model.onnx"} for n in BOTH
        ],
    }
    composite["builds"] = {"b": {"pipeline": ["norms"], "components": ["eyes"]}}
    graft("apply", *configure(composite), "-o", "chosen")
    assert fused_components(tmp_path / "chosen") == ["vision_encoder"]
    assert not (tmp_path / "out").exists()


def test_the_targets_accelerator_decides_the_layout_of_experts(tmp_path, configure):
    source = save(DenseModel(nbits(32, False), np.float16).build(64, 192), tmp_path / "moe.onnx")
    systems = {
        name: {"config": {"accelerators": [{"execution_providers": [f"{name}ExecutionProvider"]}]}}
        for name in ("CPU", "CUDA")
    }
    results = set()
    for name in systems:
        workflow = {
            "passes": {"p": a_pass("FuseDenseMoEToQMoE")},
            "systems": systems,
            "target": name,
        }
        graft("apply", source, "-o", "workflow.onnx", *configure(workflow))
        graft(
            "apply",
            source,
            "-o",
            "named.onnx",
            *configure([{"surgeon": "FuseDenseMoEToQMoE", "layout": name}]),
        )
        fused = onnx.load("workflow.onnx")
        assert fused == onnx.load("named.onnx")
        results.add(fused.SerializeToString())
    assert len(results) == 2


def test_an_accelerator_does_not_restrict_other_surgeons(dry_run):
    accelerator = {"device": "gpu", "execution_providers": ["CUDAExecutionProvider"]}
    report = dry_run(
        {"passes": {"p": a_pass(GQA)}, "systems": {"s": {"accelerators": [accelerator]}}}
    )
    assert report["models"][0]["surgeons"][0]["applied"] == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (b'[\r\n  {"surgeon": "A"},\r\n]', "line 3, column 1"),
        (b"", "line 1, column 1"),
        ("[]".encode("utf-16"), "UTF-8"),
        (b"[" * 100_000, "nested more than"),
        (b'{"passes": {"p": {}, "p": {}}}', 'the key "p" twice'),
        (3, "must be an object"),
        ({"surgery": []}, 'neither "surgeries" nor "passes"'),
        ({"type": "GraphSurgeries"}, 'has no "surgeries"'),
        ([{"name": GQA}], '[0] has no "surgeon"'),
        ({"passes": {"p": a_pass(RMS, "FuseSkipRMSNormalisation")}}, "passes.p.surgeries[1]: "),
        ([{"surgeon": GQA, "supported_dtypes": ["HALF8"]}], "HALF8"),
        (a_pass(size_threshold=-1), "size_threshold must be"),
        (surgeries("non4dreshape"), "hard-code one model's axes and sizes"),
        ({"type": "OnnxConversion"}, '"OnnxConversion"'),
        (
            {"passes": {"a": {"type": "QuaRot"}, "b": a_pass(), "c": [{"type": "StaticLLM"}]}},
            'passes.a is of type "QuaRot", and passes.c[0] is of type "StaticLLM"',
        ),
        ({"passes": {"fuse": a_pass()}, "builds": {"b": {"pipeline": ["fuze"]}}}, '"fuze"'),
        ({"passes": {}, "builds": {"../b": {"pipeline": []}}}, "a folder cannot have"),
        ({"passes": {}, "input_model": {"type": "HfModel", "model_path": "a/b"}}, "graft capture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named_with_their_place(configure, config, message):
    done = graft("apply", "-o", "out", *configure(config), status=2)
    assert done.stderr.startswith("error: config.json: ")
    assert message in done.stderr
