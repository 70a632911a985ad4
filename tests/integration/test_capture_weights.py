"""How the tensors of a checkpoint reach the package."""

import json

import numpy as np
import onnx
import onnx_graft
import onnx_ir as ir
import pytest
import torch
from onnx_graft._capturing import steps
from onnx_graft._capturing.computing import Store
from onnx_graft._capturing.export import Component, Export
from onnx_graft._capturing.recording import Recorded
from safetensors.torch import load_file, save_file
from tiny_checkpoints import capture, write

UP = "model.layers.1.mlp.up_proj.weight"


def written_by_graft(step, folder):
    graph = ir.Graph([], [], nodes=[], opset_imports={"": 23}, name="one_weight")
    component = Component(ir.Model(graph, ir_version=11))
    graph.append(ir.node("Identity", [component.add_weight("w", step)]))
    graph.outputs.append(graph[0].outputs[0])
    onnx_graft.apply(Export({"model": component}).save(folder, "checkpoint"), folder / "out")
    [weight] = onnx.load(folder / "out/model.onnx").graph.initializer
    return onnx.numpy_helper.to_array(weight)


def write_through_a_view(a, b):
    a = a.clone()
    rows = a[1:3]
    a[:, 2] = b[:, 0]
    return torch.cat([a, rows])


def fill_a_new_tensor(a, b):
    new = torch.zeros(6, 8, dtype=a.dtype)
    new[:3] = a[3:]
    return new + b


RECORDED = [
    lambda a, b: a.T.contiguous(),
    lambda a, b: a.view(2, 3, 8).permute(-1, 0, 1).reshape(8, 6),
    lambda a, b: torch.cat([a[:, 1::2], b[:, ::2], a[:, -3:], b[:, 3:7:4]], dim=-1),
    lambda a, b: torch.stack([*a.chunk(2), b.split([3, 3])[1]], dim=1),
    lambda a, b: torch.stack(a.unbind(1)[::-1]) + b[-1, :6],
    lambda a, b: a[:, None].expand(6, 3, 8).flatten(0, 1),
    lambda a, b: (a + 1) * 0.37 - b / 3,
    lambda a, b: -(a.float() * b.half()),
    lambda a, b: torch.cat([a, b.float()]).to(torch.float16),
]
COMPUTED = [
    lambda a, b: -torch.exp(a.float()).T,
    lambda a, b: a[torch.tensor([4, 0, 0])] @ b.T,
    lambda a, b: a[:, ::3].add(b[:, :3], alpha=2),
    lambda a, b: a.view(torch.int16),
    write_through_a_view,
    fill_a_new_tensor,
]


@pytest.mark.parametrize("function", RECORDED + COMPUTED)
def test_recorded_steps_give_what_torch_gives(tmp_path, function):
    torch.manual_seed(0)
    real = {name: torch.randn(6, 8).bfloat16() for name in "ab"}
    save_file(real, tmp_path / "model.safetensors")
    store = Store(tmp_path / "computed")
    stored = steps.stored_in(tmp_path / "model.safetensors")
    result = function(*(Recorded(stored[name], store) for name in "ab"))
    assert (tmp_path / "computed").exists() == (function in COMPUTED)
    want = function(*real.values())
    assert result.dtype == want.dtype
    got = written_by_graft(result.step, tmp_path).astype(np.float32)
    np.testing.assert_array_equal(got, want.float().numpy())
    assert torch.equal(Recorded(result.step, store).double(), want.double())


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "checkpoint", "llama", {})
    return tmp_path / "checkpoint"


def edit(source, change):
    tensors = {name: x.clone() for name, x in load_file(source / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, source / "model.safetensors")


def cut_short(source):
    whole = (source / "model.safetensors").read_bytes()
    (source / "model.safetensors").write_bytes(whole[:-10])


def shard(source, places):
    """As a hub's cache does, it keeps each shard elsewhere, behind a link."""
    tensors = load_file(source / "model.safetensors")
    files = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        blob = source.parent / f"blob-of-{file}"
        save_file({name: x for name, x in tensors.items() if files[name] == file}, blob)
        (source / file).symlink_to(blob)
    (source / "model.safetensors").unlink()
    index = {"weight_map": files | places}
    (source / "model.safetensors.index.json").write_text(json.dumps(index))


FAULTS = {
    "missing": (lambda x: edit(x, lambda t: t.pop(UP)), f'it lacks the tensor "{UP}"'),
    "extra": (
        lambda x: edit(x, lambda t: t.update({UP.replace("1", "2"): t[UP].clone()})),
        'has no use for the tensor "model.layers.2.mlp.up_proj.weight"',
    ),
    "misshapen": (
        lambda x: edit(x, lambda t: t.update({UP: t[UP][1:].clone()})),
        f'"{UP}" has the shape [127, 64], and config.json calls for [128, 64]',
    ),
    "short": (cut_short, 'the tensor "model.norm.weight" ends 10 bytes after the file does'),
    "lost shard": (lambda x: shard(x, {UP: "gone.safetensors"}), f'missing, and with it "{UP}"'),
    "wrong index": (lambda x: shard(x, {"ghost": "part-0.safetensors"}), 'it lacks "ghost"'),
    "escaping index": (lambda x: shard(x, {UP: "../x"}), "outside the checkpoint's folder"),
    "no weights": (lambda x: (x / "model.safetensors").unlink(), "neither model.safetensors nor"),
}


@pytest.mark.parametrize("flags", [[], ["--no_verify"]])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_tensor_is_an_error_that_names_it(tmp_path, capfd, source, fault, flags):
    spoil, message = FAULTS[fault]
    spoil(source)
    before = set(tmp_path.iterdir())
    assert capture("-m", source, "-o", tmp_path / "out", *flags) == 1
    assert message in capfd.readouterr().err
    assert set(tmp_path.iterdir()) == before


def test_linked_shards_of_mixed_types_give_the_same_package(tmp_path, source):
    edit(source, lambda t: t.update({name: x.bfloat16().half().float() for name, x in t.items()}))
    assert capture("-m", source, "-o", tmp_path / "plain") == 0
    edit(source, lambda t: t.update({name: x.half() for name, x in t.items() if "mlp" in name}))
    edit(source, lambda t: t.update({name: x.double() for name, x in t.items() if "norm" in name}))
    shard(source, {})
    assert capture("-m", source, "-o", tmp_path / "mixed") == 0
    assert onnx.load(tmp_path / "mixed/model.onnx") == onnx.load(tmp_path / "plain/model.onnx")


@pytest.mark.parametrize("exporter", ["mobius", "torch"])
@pytest.mark.parametrize("stores_both", [False, True])
def test_tied_weights_are_stored_once(tmp_path, exporter, stores_both):
    source, table = tmp_path / "checkpoint", "model.embed_tokens.weight"
    write(source, "llama", {"tie_word_embeddings": True})
    if stores_both:
        edit(source, lambda t: t.update({"lm_head.weight": t[table].clone()}))
    assert capture("-m", source, "-o", tmp_path / "out", "--exporter", exporter) == 0
    weights = onnx.load(tmp_path / "out/model.onnx").graph.initializer
    assert len([weight for weight in weights if 320 in weight.dims]) == 1
