"""Finds the opsets and types in which a provider has each operator, by loading one node of it."""

import re
from collections import defaultdict
from functools import cache
from itertools import groupby

import onnx
from onnx import TensorProto, helper
from onnxruntime.capi import _pybind_state as runtime
from providers import CPU, Session

TYPES = "float float16 bfloat16 double int8 uint8 int32 int64 bool".split()  # noqa: SIM905
MICROSOFT = "com.microsoft"
OLDEST_OPSET = 7
# Those of the runtime's own operators that exporters and optimisers write.
RUNTIME_OPERATORS = """Attention BiasAdd BiasGelu BiasSplitGelu CausalConvWithState
    DynamicQuantizeMatMul EmbedLayerNormalization FastGelu FusedMatMul GatherBlockQuantized Gelu
    GroupNorm GroupQueryAttention LinearAttention MatMulIntegerToFloat MatMulNBits MoE
    MultiHeadAttention PackedMultiHeadAttention QMoE QuickGelu RotaryEmbedding SkipGroupNorm
    SkipLayerNormalization SkipSimplifiedLayerNormalization""".split()  # noqa: SIM905
# What a kernel insists on as it is made. Any other required attribute is 1.
ATTRIBUTES = {
    "activation": "Relu",
    "block_size": 32,
    "bits": 4,
    "equation": "ij->ji",
    "K": 32,
    "mode": "nearest",
    "to": TensorProto.FLOAT,
}
ATTRIBUTES_OF = {
    "BitShift": {"direction": "LEFT"},
    "GroupNorm": {"activation": 0},
    "SkipGroupNorm": {"activation": 0},
    **{name: {"hidden_size": 1} for name in ("GRU", "LSTM", "RNN")},
}
NO_KERNEL = re.compile("NOT_IMPLEMENTED|Failed to find kernel|Provider type for .* is not set")
INPUT_COUNTS = {"EmbedLayerNormalization": 7, "GroupQueryAttention": 7, "Resize": 3}


@cache
def schemas():
    """For each operator, its versions as (first opset, last opset or None, schema)."""
    found = defaultdict(list)
    for schema in runtime.get_all_operator_schema():
        is_standard = onnx.defs.has(schema.name) or schema.name == "SimplifiedLayerNormalization"
        if {"": is_standard, MICROSOFT: schema.name in RUNTIME_OPERATORS}.get(schema.domain):
            found[schema.domain, schema.name].append(schema)
    versions = {}
    for key, all_versions in sorted(found.items()):
        all_versions.sort(key=lambda schema: schema.since_version)
        lasts = [schema.since_version - 1 for schema in all_versions[1:]]
        versions[key] = [
            (schema.since_version, last, schema)
            for schema, last in zip(all_versions, [*lasts, None], strict=True)
            if not schema.deprecated and (key[0] or last is None or last >= OLDEST_OPSET)
        ]
    return versions


def types_of(formal):
    return [name for name in TYPES if f"tensor({name})" in formal.types]


def main_input(schema):
    """The one whose type the table gives."""
    return schema.inputs[schema.name == "Where"] if schema.inputs else None


def type_beside(formal, main, dtype):
    allowed = types_of(formal)
    if formal.typeStr == main.typeStr or ("float" in dtype and dtype in allowed):
        return dtype
    return next(name for name in ("float", "int64", "int32", *allowed) if name in allowed)


def attributes_for(schema):
    attributes = {}
    for name, attribute in schema.attributes.items():
        if attribute.required:
            ones = {"INT": 1, "FLOAT": 1.0, "INTS": [1, 1], "FLOATS": [1.0] * 4}
            value = ones.get(attribute.type.name, ATTRIBUTES.get(name))
            attributes[name] = ATTRIBUTES.get(name, value)
    return attributes | ATTRIBUTES_OF.get(schema.name, {})


def shape_for(schema, formal):
    """A provider that changes the layout of images takes them only if it knows their rank."""
    is_of_images = {"kernel_shape", "blocksize"} & set(schema.attributes) or any(
        word in schema.name for word in ("Pool", "BatchNorm", "InstanceNorm")
    )
    if schema.name == "EmbedLayerNormalization":
        return [4] if formal.name in ("gamma", "beta") else [4, 4]
    if not is_of_images:
        return None
    return ["n"] if "Norm" in schema.name and formal.name != schema.inputs[0].name else ["n"] * 4


def one_node_of_each(schema, dtypes):
    def given(formals, least=0):
        needed = [i for i, formal in enumerate(formals) if formal.option.name != "Optional"]
        return list(enumerate(formals[: max(least, max(needed, default=0) + 1)]))

    graph = helper.make_graph([], "probe", [], [])
    for dtype in dtypes:
        node = helper.make_node(schema.name, [], [], dtype, **attributes_for(schema))
        node.domain = schema.domain
        for slot, formal in given(schema.inputs, INPUT_COUNTS.get(schema.name, 0)):
            own = getattr(TensorProto, type_beside(formal, main_input(schema), dtype).upper())
            node.input.append(f"{dtype}_x{slot}")
            graph.input.append(
                helper.make_tensor_value_info(node.input[-1], own, shape_for(schema, formal))
            )
        for slot, _ in given(schema.outputs):
            node.output.append(graph.output.add(name=f"{dtype}_y{slot}").name)
        graph.node.append(node)
    opset = 21 if schema.domain else max(schema.since_version, OLDEST_OPSET)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def placed_types(provider, schema, dtypes):
    """Those that the provider takes. None if the node that this makes up is not a valid one."""
    try:
        session = Session(provider, one_node_of_each(schema, dtypes))
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        return [] if NO_KERNEL.search(str(error)) else None
    elsewhere = {node.name for node in session.nodes_elsewhere()}
    if elsewhere <= set(dtypes):
        return [dtype for dtype in dtypes if dtype not in elsewhere]
    # The runtime has added casts, or expanded the operator, so names no longer tell.
    if len(dtypes) == 1:
        return []
    return [dtype for dtype in dtypes if placed_types(provider, schema, [dtype])]


@cache
def probed_types(provider, schema):
    """None if they cannot be found out."""
    allowed = types_of(main_input(schema)) if schema.inputs else []
    # A plugin is slow to open a session, so it gets all that the CPU could take over at once.
    safe = [] if provider == "cpu" else probed_types("cpu", schema)
    if safe is None:
        return None
    found = placed_types(provider, schema, safe) if safe else []
    if found is None or (safe and not found):
        return found
    answers = [placed_types(provider, schema, [dtype]) for dtype in allowed if dtype not in safe]
    found += [answer[0] for answer in answers if answer]
    if not found and (None in answers or not answers):
        return None
    return [dtype for dtype in allowed if dtype in found]


def registered_types(kernels, schema):
    """The same from a list of kernels, for a provider that cannot be run."""

    def matching(listed, name=schema.name, domain=schema.domain, since=schema.since_version):
        return [
            kernel
            for kernel in listed
            if (kernel.op_name, kernel.domain) == (name, domain)
            and (
                kernel.version_range[0] == since
                or kernel.version_range[0] <= since <= kernel.version_range[1] < 99
            )
        ]

    main, own = main_input(schema), matching(kernels)
    if not main or not types_of(main):
        return None
    # Where no provider has a kernel, the runtime expands the operator into others of its opset.
    cast = onnx.defs.get_schema("Cast", max(schema.since_version, OLDEST_OPSET))
    is_expanded = not own and not matching(kernels_of(CPU)) and probed_types("cpu", schema)
    if is_expanded and matching(kernels, "Cast", "", cast.since_version):
        return None
    return [
        dtype
        for dtype in types_of(main)
        if any(f"tensor({dtype})" in k.type_constraints.get(main.typeStr, main.types) for k in own)
    ]


@cache
def kernels_of(provider):
    kernels = [kernel for kernel in runtime.get_all_opkernel_def() if kernel.provider == provider]
    assert kernels, f"this onnxruntime has no {provider}"
    return kernels


def kernel_rows(types_for):
    """The table's lines. Neighbouring versions that take the same types share one."""
    for (domain, name), versions in schemas().items():
        found = [(first, last, types_for(schema)) for first, last, schema in versions]
        for types, run in groupby(found, key=lambda version: version[2]):
            same = list(run)
            if types is not None:
                operator = f"{domain}.{name}" if domain else name
                opsets = f"{same[0][0]}-{same[-1][1] or ''}"
                yield f"kernel {operator} {opsets} {' '.join(types) or 'none'}"


def probed_rows(provider):
    return kernel_rows(lambda schema: probed_types(provider, schema))


def registered_rows(provider):
    return kernel_rows(lambda schema: registered_types(kernels_of(provider), schema))
