"""A small decoder in its standard form and fused by hand, with a switch for each usual mistake."""

import json
from dataclasses import dataclass

import numpy as np
import onnx

HIDDEN, HEAD, VOCABULARY, LAYERS = 32, 16, 50, 2


@dataclass(frozen=True)
class Decoder:
    form: str = "standard"
    """Or "any" and "right": GroupQueryAttention for that padding. Or "lengths": with no mask."""
    window: int | None = 9
    positions: int = 64
    interleaved: int = 1
    causal: int = 1
    scale: float = 0.3
    softcap: float = 0.0
    epsilon: float = 1e-6
    gelu: str = "none"
    dtype: str = "float"
    tables: tuple = (0, 1)
    swaps_key_and_value: bool = False
    swaps_caches: bool = False
    forgets_past: bool = False
    shares_first_row: bool = False
    skips_gain: bool = False
    assumes: tuple = ()
    records_padding: bool = True


def model_from(graph, opset=23, **weights):
    imports = f'"" : {opset}, "com.microsoft" : 1, "acme" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 11, opset_import: [{imports}]> g {graph}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def recording(model, *codes, fidelity="assumes"):
    entries = [{"surgeon": "S", "fidelity": fidelity, "code": c, "message": c} for c in codes]
    onnx.helper.set_model_props(model, {"graft.assumptions": json.dumps(entries)})
    return model


def weights_of(d):
    random = np.random.default_rng(0)
    weights = {"embedding": random.normal(0, 0.02, (VOCABULARY, HIDDEN))}
    for i in range(LAYERS):
        for name, width in {"q": HIDDEN, "k": HEAD, "v": HEAD, "o": HIDDEN}.items():
            weights[f"w{name}{i}"] = random.normal(0, HIDDEN**-0.5, (HIDDEN, width))
        weights[f"gain{i}"] = random.uniform(0.7, 1.3, HIDDEN)
        angles = np.outer(np.arange(d.positions), (100.0 * 10**i) ** (-np.arange(8) / 8))
        weights |= {f"cos{i}": np.cos(angles), f"sin{i}": np.sin(angles)}
    weights |= {"ones": np.ones(HIDDEN), "zero": np.zeros(()), "lowest": np.array(-6e4)}
    dtype = np.float16 if d.dtype == "float16" else np.float32
    integers = {"one": 1, "none": 0, "axis": [1], "axes": [1, 2], "width": d.window or 0}
    return {name: array.astype(dtype) for name, array in weights.items()} | integers


def masks(d):
    if d.form == "lengths":
        return ""
    common = """
      T = Shape<start = 1>(attention_mask)  S = Shape<start = 1>(input_ids)
      grid = Concat<axis = 0>(S, T)  real = Cast<to = 9>(attention_mask)
      row = Unsqueeze(real, axes)  padding = Expand(row, grid)"""
    if d.form == "standard" and d.window:
        return f"""{common}
          t = Squeeze(T)  s = Squeeze(S)  p = Sub(t, s)
          keys = Range(none, t, one)  qs = Range(p, t, one)  queries = Unsqueeze(qs, axis)
          distance = Sub(queries, keys)  near = Less(distance, width)  mask = And(padding, near)"""
    if d.form == "standard":
        return f"{common} mask = Identity(padding)"
    counted = "attention_mask" if d.form == "right" else "everything"
    bias = "first_row" if d.shares_first_row else "padding"
    return f"""{common}
      everything = Pow(one, attention_mask)  count = ReduceSum<keepdims = 0>({counted}, axis)
      last = Sub(count, one)  past_seq_len = Cast<to = 6>(last)  total_seq_len = Cast<to = 6>(T)
      first = Gather(padding, none)  full = Shape(padding)  first_row = Expand(first, full)
      bias = Where({bias}, zero, lowest)"""


def attention(d, i):
    table = f"cos{d.tables[i]}, sin{d.tables[i]}"
    key, value = (f"v{i}", f"k{i}") if d.swaps_key_and_value else (f"k{i}", f"v{i}")
    past = [f"past_{part}_{i}" for part in ("key", "value")][:: -1 if d.swaps_caches else 1]
    lines = ""
    if d.forgets_past:
        lines, past[1] = f"lost{i} = Mul({past[1]}, zero)", f"lost{i}"
    outputs = f"a{i}, present_key_{i}, present_value_{i}"
    shared = f"kv_num_heads = 1, scale = {d.scale}, softcap = {d.softcap}"
    rope = f"RotaryEmbedding<interleaved = {d.interleaved}, num_heads ="
    gqa = f"com.microsoft.GroupQueryAttention<num_heads = 2, {shared}"
    gqa += f", local_window_size = {d.window or -1}"
    cached = f"{value}, {past[0]}, {past[1]}, past_seq_len, total_seq_len"
    if d.form in ("right", "lengths"):
        rotary = f"do_rotary = 1, rotary_interleaved = {d.interleaved}"
        return f"{lines} {outputs} = {gqa}, {rotary}>(q{i}, {key}, {cached}, {table})"
    lines += f"""
      qr{i} = {rope} 2>(q{i}, {table}, position_ids)
      kr{i} = {rope} 1>({key}, {table}, position_ids)"""
    if d.form == "any":
        return f'{lines} {outputs} = {gqa}>(qr{i}, kr{i}, {cached}, "", "", "", bias)'
    return f"""{lines} {outputs} = Attention<q_num_heads = 2, {shared}, is_causal = {d.causal}>
      (qr{i}, kr{i}, {value}, mask, {past[0]}, {past[1]})"""


def decoder(**changes):
    d = Decoder(**changes)
    caches = [f"{part}_{i}" for i in range(LAYERS) for part in ("key", "value")]
    inputs = ["int64[B,S] input_ids", "int64[B,T] attention_mask", "int64[B,S] position_ids"]
    if d.form == "lengths":
        inputs[1:] = ["int32 total_seq_len", "int32[B,1] past_seq_len"]
    inputs += [f"{d.dtype}[B,1,P,{HEAD}] past_{name}" for name in caches]
    outputs = [f"{d.dtype}[B,S,{HIDDEN}] x{LAYERS}"]
    outputs += [f"{d.dtype}[B,1,T,{HEAD}] present_{name}" for name in caches]
    body = f"{masks(d)} x0 = Gather(embedding, input_ids)"
    for i in range(LAYERS):
        gain = "ones" if d.skips_gain and i == 1 else f"gain{i}"
        body += f"""
          h{i} = RMSNormalization<epsilon = {d.epsilon:.9f}>(x{i}, {gain})
          q{i} = MatMul(h{i}, wq{i})  k{i} = MatMul(h{i}, wk{i})  v{i} = MatMul(h{i}, wv{i})
          {attention(d, i)}
          o{i} = MatMul(a{i}, wo{i})  g{i} = Gelu<approximate = "{d.gelu}">(o{i})
          x{i + 1} = Add(x{i}, g{i})"""
    graph = f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    # The kernel gives other numbers than the standard operator for a query that sees no key.
    padded = ["padded-positions"] if d.form != "standard" and d.records_padding else []
    return recording(model_from(graph, **weights_of(d)), *d.assumes, *padded)
