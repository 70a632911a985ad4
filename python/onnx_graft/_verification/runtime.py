"""Runs a model on ONNX Runtime with its optimiser off, which could otherwise hide a difference."""

import ctypes
import re
from typing import Protocol

import numpy as np
import onnx
import onnxruntime as ort

from onnx_graft._verification import kernel_norms, memory
from onnx_graft._verification.model import Array, Arrays, Model
from onnx_graft._verification.providers import CPU, FATAL_ONLY, find
from onnx_graft._verification.roles import dtype_of

__all__ = [
    "CPU",
    "FATAL_ONLY",
    "RefusedError",
    "Runner",
    "Runtime",
    "as_array",
    "from_runtime",
    "is_foreign",
    "to_runtime",
]

MISSING_KERNEL = re.compile(r"NOT_IMPLEMENTED|is not a registered function|Unsupported model IR")
NO_MEMORY = re.compile(r"bad_alloc|bad allocation|Failed to allocate|out of memory|MemoryError")
PLAIN_TENSOR = re.compile(r"tensor\((float|float16|double|bool|u?int(8|16|32|64))\)")


class RefusedError(Exception):
    """The runtime would not load a model, or not run it on some inputs."""

    def __init__(self, cause: Exception) -> None:
        self.lacks_kernel = bool(MISSING_KERNEL.search(str(cause)))
        self.lacks_memory = bool(NO_MEMORY.search(repr(cause)))
        # What is left is the operator and the complaint, without the runtime's source locations.
        noise = r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:|\S+\.(cc|h):\d+ "
        super().__init__(" ".join(re.sub(noise, "", str(cause)).split())[:400])


class Runner(Protocol):
    def run(self, feeds: Arrays) -> Arrays: ...


def is_foreign(dtype: np.dtype[np.generic]) -> bool:
    """Whether it is one that numpy does not have by itself, such as bfloat16."""
    return dtype.type.__module__ != "numpy"


def to_runtime(array: Array) -> ort.OrtValue:
    bits = np.ascontiguousarray(array).reshape(array.shape)
    if not is_foreign(array.dtype):
        return ort.OrtValue.ortvalue_from_numpy(bits)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        bits.view(f"u{array.itemsize}"), element_type
    )


def from_runtime(value: ort.OrtValue) -> Array:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
    if not is_foreign(dtype):
        return np.array(value.numpy())
    size = value.tensor_size_in_bytes()
    bits = ctypes.string_at(value.data_ptr(), size) if size else b""
    return np.frombuffer(bits, dtype).reshape(value.shape())


def as_array(result: object) -> Array:
    """A sequence or a map is compared by its elements in order."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list):
        return np.concatenate([as_array(item).ravel() for item in result] or [np.zeros(0)])
    return np.zeros(0) if result is None else np.asarray(result)


class Runtime:
    def __init__(
        self,
        model: Model,
        provider: str,
        proto: onnx.ModelProto | None = None,
        *,
        is_frugal: bool = False,
    ) -> None:
        """`proto` stands in for the model's own, and shares its external data.

        If it `is_frugal`, the runtime is slower, and holds one weight at a time in a second form.
        """
        if provider == CPU and any(map(kernel_norms.has_norms, model.nodes)):
            with memory.loading(model.weight_bytes):
                proto = kernel_norms.with_norms_outside(proto or model.proto)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = FATAL_ONLY
        options.enable_mem_reuse = False  # It trusts the names of sizes, which may be wrong.
        # An arena would keep the memory of the largest run, and reserve twice as much.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if is_frugal:
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(model.folder.absolute())
        )
        stored = {tensor.name for tensor in (proto or model.proto).graph.initializer}
        self.held = {name: to_runtime(x) for name, x in model.held.items() if name in stored}
        if self.held:
            options.add_external_initializers(list(self.held), list(self.held.values()))
        is_file = not proto and model.path and model.path.suffix != ".onnxtxt"
        try:
            with memory.loading(model.weight_bytes):
                source = str(model.path) if is_file else (proto or model.proto).SerializeToString()
                session = find(provider).session(source, options)
        except Exception as error:  # The runtime's errors share no narrower base class.
            raise RefusedError(error) from error
        self.session = session
        self.provider = find(provider).name
        if self.provider not in self.session.get_providers():
            raise RefusedError(RuntimeError(f"NOT_IMPLEMENTED: {self.provider} did not start"))
        self.names = [value.name for value in self.session.get_outputs()]
        declared = (*model.inputs.values(), *model.outputs.values())
        self.has_foreign_types = any(
            is_foreign(dtype_of(value)) for value in declared if value.type.tensor_type.elem_type
        )

    def placement(self) -> tuple[set[str], set[str]]:
        """The operators that a provider other than the CPU takes, and those that it leaves."""
        taken: set[str] = set()
        left: set[str] = set()
        for part in self.session.get_provider_graph_assignment_info():
            operators = {node.op_type for node in part.get_nodes()}
            (taken if part.ep_name == self.provider else left).update(operators)
        return taken, left

    def keep_plain_outputs(self) -> None:
        outputs = self.session.get_outputs()
        self.names = [value.name for value in outputs if PLAIN_TENSOR.fullmatch(value.type)]

    def run(self, feeds: Arrays) -> Arrays:
        try:
            if self.has_foreign_types:
                values = {name: to_runtime(array) for name, array in feeds.items()}
                results = list(
                    map(from_runtime, self.session.run_with_ort_values(self.names, values))
                )
            else:
                results = list(map(as_array, self.session.run(self.names, feeds)))
        except Exception as error:
            raise RefusedError(error) from error
        return dict(zip(self.names, results, strict=True))
