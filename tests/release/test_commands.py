"""Scripts that were written against the release, and the files that they kept."""

import json
import shutil

import numpy as np
import onnx
import pytest
from stored_files import DECODER, GQA, STORED, make_package, stored_json
from support import apply, graft, nodes_of

CATALOG = stored_json("catalog.json")
FUSED = STORED / "fused.onnxtxt"

# For each option that has no default, a value that suits small.onnxtxt.
VALUES = {
    "dim_idx": "0",
    "dim_name": "rows",
    "dtypes": "[FLOAT]",
    "input_idx": "0",
    "input_name": "x",
    "intermediate_tensor_to_add": "[t]",
    "layout": "cuda",
    "new_names": "[renamed]",
    "node_name": "clip",
    "node_names": "[product]",
    "operators": "[Gelu]",
    "output_idx": "0",
    "output_name": "y",
    "permutation": "[1,0]",
    "scales": '{"0": [1, 2]}',
    "sizes": "[B=1]",
    "supported_dtypes": "[FLOAT]",
    "ExposeOutputs.names": "[clip]",
    "RemoveInputs.names": "[top]",
    "RenameInputs.old_names": "[x]",
    "RenameOutputs.old_names": "[y]",
}
# These surgeons refuse small.onnxtxt.
OTHER_MODELS = {
    "ConvertGroupQueryAttentionKVCacheToFp8": STORED / "half_cache.onnxtxt",
    "InlineModelLocalFunctions": DECODER,
}

# The keys of a report whose values were never promised, but for their type.
FREE_TO_CHANGE = {"bytes_written", "error", "message"}


def lacks(now, then, place="the top"):
    """Where `now` has lost or changed something of `then`. It may have gained keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in FREE_TO_CHANGE or type(now.get(key)) is not type(value):
                yield from lacks(now.get(key, ...), value, f"{place}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for index, value in enumerate(then):
            yield from lacks(now[index], value, f"{place}/{index}")
    elif now != then:
        yield f"{place} was {then!r}, and is {now!r}"


@pytest.fixture(scope="module")
def catalog():
    return json.loads(graft("list", "--json").stdout)


@pytest.mark.parametrize("surgeon", CATALOG["surgeons"], ids=lambda surgeon: surgeon["name"])
def test_a_surgeon_takes_its_options(surgeon, catalog, tmp_path):
    name = surgeon["name"]
    (now,) = (listed for listed in catalog["surgeons"] if listed["name"] == name)
    assert set(surgeon["aliases"]) <= set(now["aliases"])
    options = {option["name"]: option for option in now["options"]}
    given = []
    for then in surgeon["options"]:
        key = then["name"]
        option = options.pop(key)
        assert (option["type"], option["default"]) == (then["type"], then["default"])
        assert option["required"] <= then["required"]
        assert set(then["choices"]) <= set(option["choices"])
        given.append(f"{key}={then['default'] or VALUES.get(f'{name}.{key}') or VALUES[key]}")
    assert not [key for key, option in options.items() if option["required"]]

    model = OTHER_MODELS.get(name, STORED / "small.onnxtxt")
    for spelling in (name, *surgeon["aliases"]):
        request = f"{spelling}({','.join(given)})"
        _, report = apply(model, tmp_path, "--surgeons", request)
        assert report["surgeons"][0]["name"] == name


@pytest.mark.parametrize(
    "target", CATALOG["targets"], ids=lambda t: f"{t['execution_provider']}/{t['device']}"
)
def test_a_target(target, tmp_path):
    provider, device = target["execution_provider"], target["device"]
    report = tmp_path / "report.json"
    # The runtime's name for qnn-htp means qnn.
    for name, meant in ((provider, provider), (target["runtime_name"], provider.split("-htp")[0])):
        flags = ("--execution_provider", name, "--device", device, "--report", report)
        graft("apply", DECODER, "--dry_run", *flags)
        assert json.loads(report.read_text())["target"] == f"{meant}/{device}"


@pytest.mark.parametrize("output_flag", ["-o", "--output", "--output_path", "--output-path"])
def test_the_flags_of_a_profile(output_flag, tmp_path):
    line = f"""{output_flag} out.onnx --execution_provider cpu --device cpu --padding any --exact
        --strict --explain --fixed_param_dict batch=2 --report r.json --report r.html"""
    graft("apply", DECODER, *line.split(), cwd=tmp_path)
    result = onnx.load(tmp_path / "out.onnx")
    assert len(nodes_of(result, "GroupQueryAttention")) == 1
    assert result.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert GQA in (tmp_path / "r.json").read_text()
    assert "GroupQueryAttention" in (tmp_path / "r.html").read_text()


def test_onnx_standard_and_verify(tmp_path):
    result, report = apply(FUSED, tmp_path, "--onnx_standard", "--verify")
    assert {node.domain for node in result.graph.node} == {""}
    assert report["checks"][0]["verdict"] == "same"


def test_components(tmp_path):
    flags = ("--execution_provider", "cpu", "--components", "other")
    graft("apply", make_package(tmp_path / "in"), "-o", tmp_path / "out", *flags)
    assert (tmp_path / "out/decoder/model.onnxtxt").read_text() == DECODER.read_text()
    assert GQA in (tmp_path / "out/other/model.onnxtxt").read_text()


def test_a_workflow_and_then_reuse_weights(tmp_path):
    make_package(tmp_path / "export")
    graft("apply", "--config", STORED / "workflow.json", cwd=tmp_path)
    folder = tmp_path / "fused" / "decoder"
    assert "scores" in (folder / "model.onnxtxt").read_text()
    assert (folder / "weights.bin").stat().st_size > 0

    graft("apply", "model.onnxtxt", "-o", "again.onnx", "--reuse_weights", cwd=folder)
    again = onnx.load(folder / "again.onnx", load_external_data=False)
    assert nodes_of(again, "GroupQueryAttention")
    entries = (entry for tensor in again.graph.initializer for entry in tensor.external_data)
    assert {entry.value for entry in entries if entry.key == "location"} == {"weights.bin"}


def test_a_list_of_surgeries_keeps_olives_defaults(tmp_path):
    _, report = apply(DECODER, tmp_path, "--config", STORED / "surgeries.json")
    assert "right-padding" in [remark["code"] for remark in report["surgeons"][0]["remarks"]]


def test_a_rule_file(tmp_path):
    result, report = apply(
        STORED / "for_rules.onnxtxt", tmp_path, "--rules", STORED / "rules.onnxtxt"
    )
    assert [node.op_type for node in result.graph.node][:3] == ["FusedMatMul", "Abs", "Min"]
    remarks = [(r["fidelity"], r["code"]) for s in report["surgeons"] for r in s["remarks"]]
    assert remarks == [("assumes", "sign"), ("approximate", "small-angles")]


def test_a_report_still_has_what_it_had(tmp_path):
    """Nothing in graft reads a report, but the user's programs do."""
    for name in ("for_rules.onnxtxt", "rules.onnxtxt"):
        shutil.copy(STORED / name, tmp_path)
    line = """for_rules.onnxtxt -o out.onnx --rules rules.onnxtxt --verify --report report.json
        --surgeons Scaled,Linear,ClipToMinMax(dtypes=[BFLOAT16])"""
    graft("apply", *line.split(), cwd=tmp_path)
    now = json.loads((tmp_path / "report.json").read_text())
    assert list(lacks(now, stored_json("report.json"))) == []


def test_the_metadata_of_a_stored_model_still_counts(tmp_path):
    printed = graft("verify", DECODER, FUSED).stdout
    assert "left padding (assumes right-padding)" in printed
    assert "accepts only batch = 2" in printed
    result, _ = apply(FUSED, tmp_path, "--fixed_param_dict", "batch=2")
    metadata = {entry.key: entry.value for entry in result.metadata_props}
    assert json.loads(metadata["graft.assumptions"])[0]["code"] == "right-padding"


@pytest.mark.parametrize("provider_flag", ["--execution_provider", "--execution-provider"])
def test_the_flags_of_verify(provider_flag, tmp_path):
    model, changed = STORED / "for_rules.onnxtxt", tmp_path / "changed.onnxtxt"
    changed.write_text(model.read_text().replace("Sin(", "Cos("))
    np.savez(tmp_path / "feeds.npz", q=np.ones((1, 8), np.float32))
    flags = ("--feeds", tmp_path / "feeds.npz", provider_flag, "cpu")
    assert "feeds.npz" in graft("verify", model, changed, *flags, status=3).stdout


@pytest.mark.parametrize(
    ("command", "model_flag", "output_flag"),
    [
        ("capture", "-m", "-o"),
        ("capture", "-m", "--output"),
        ("capture-onnx-graph", "--model_name_or_path", "--output_path"),
    ],
)
def test_the_flags_of_capture(command, model_flag, output_flag, tmp_path):
    """A flag that capture does not know goes to apply, which would refuse it before the surgeon."""
    line = f"""{model_flag} checkpoint {output_flag} out --precision fp32 --trust_remote_code
        --verify --log_level 3 --use_mobius_builder --use_ort_genai --surgeons Nothing"""
    assert 'no surgeon "Nothing"' in graft(command, *line.split(), status=2, cwd=tmp_path).stderr


def test_the_commands_that_only_print():
    assert graft("--version").stdout.startswith("graft ")
    assert graft("-h").stdout == graft("--help").stdout
    assert "--surgeons" in graft("apply", "--help").stdout
    assert "input_ids" in graft("inspect", DECODER).stdout
    assert GQA in graft("inspect", DECODER, FUSED).stdout
    assert "qnn-htp" in graft("list").stdout
    assert "runtime_ops" in graft("list", "FuseGelu").stdout


def test_exit_statuses(tmp_path):
    graft("apply", tmp_path / "missing.onnx", "--dry_run", status=1)
    graft("apply", DECODER, "--no_such_flag", status=2)
    unknown = tmp_path / "unknown.onnxtxt"
    unknown.write_text((STORED / "small.onnxtxt").read_text().replace("MatMulNBits", "Unknown"))
    graft("verify", unknown, unknown, status=4)
