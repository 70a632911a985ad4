"""Finds an execution provider, built in or a plugin, and says how far it can be trusted."""

import difflib
import importlib
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import onnx
import onnxruntime as ort

from onnx_graft._errors import UsageError

CPU = "CPUExecutionProvider"
QNN, WEBGPU = "QNNExecutionProvider", "WebGpuExecutionProvider"
OTHER_NAMES = {"trt-rtx": "NvTensorRTRTXExecutionProvider", "qnn-htp": QNN}
DISTRIBUTIONS = {QNN: "onnxruntime-qnn", WEBGPU: "onnxruntime-ep-webgpu"}
DEVICES = ("cpu", "gpu", "npu")
FATAL_ONLY = 4
# Without an NPU, QNN's library emulates the one that it is told of: a Snapdragon X Elite's.
EMULATED_NPU = {"soc_model": "60", "htp_arch": "73"}
# From here on WebGPU's attention takes a path that the software adapter gets wrong.
FAULTY_PROMPT = 32
TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


class Providers(NamedTuple):
    """Where the original and the result run, by the names from `provider_named`."""

    before: str
    after: str


@dataclass(frozen=True)
class Provider:
    name: str
    absence: str = ""
    """Why it cannot be used."""
    options: Mapping[str, str] = field(default_factory=dict)
    device: Any = None
    """Of a plugin."""
    is_emulated: bool = False
    """Software stands in for its hardware, and is too slow for the longest inputs."""
    computes_in_half: bool = False
    """Whatever type the model has."""
    faulty_prompt: int | None = None
    """Its attention kernels are wrong for this many new tokens, or more."""

    def __str__(self) -> str:
        return self.name + " (emulated in software)" * self.is_emulated

    @property
    def is_limited(self) -> bool:
        """Whether there are mistakes that only a comparison on the CPU would show."""
        return self.is_emulated or self.computes_in_half

    def session(self, source: str | bytes, options: ort.SessionOptions) -> ort.InferenceSession:
        if self.name != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self.device is None:
            providers = [(self.name, dict(self.options))]
            return ort.InferenceSession(source, options, providers, enable_fallback=False)
        options.add_provider_for_devices([self.device], dict(self.options))
        return ort.InferenceSession(source, options, enable_fallback=False)


def short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


def provider_named(name: str) -> str:
    """The runtime's name for it. A device may follow, as in "qnn/gpu", and is kept if it counts."""
    given, _, device = name.partition("/")
    known = {short(full): full for full in ort.get_all_providers()} | OTHER_NAMES
    known |= {short(full): full for full in OTHER_NAMES.values()}
    if short(given) not in known:
        nearest = difflib.get_close_matches(short(given), known, 1)
        raise UsageError(
            f"there is no execution provider {given!r}",
            f"did you mean {nearest[0]}?" if nearest else f"there are {', '.join(sorted(known))}",
        )
    if device and device.lower() not in DEVICES:
        raise UsageError(f"there is no device {device!r}", f"there are {', '.join(DEVICES)}")
    full = str(known[short(given)])
    return f"{full}/{device.lower()}" if device and full != CPU else full


def plugin_of(name: str) -> ModuleType | None:
    for package in (f"onnxruntime_ep_{short(name)}", f"onnxruntime_{short(name)}"):
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            if hasattr(module, "get_library_path"):
                return module
    return None


def devices_of(name: str) -> dict[str, Any]:
    """The first of each kind."""
    own = [each for each in ort.get_ep_devices() if each.ep_name == name]
    return {each.device.type.name.lower(): each for each in reversed(own)}


def as_plugin(name: str, device: str, plugin: ModuleType) -> Provider:
    if not devices_of(name):
        ort.register_execution_provider_library(name, plugin.get_library_path())
    devices = devices_of(name)
    # Both plugins offer the CPU as their device when they emulate another.
    can_emulate = name == WEBGPU or (name == QNN and device == "npu")
    kinds = [device, "cpu"] if device and can_emulate else [device] if device else DEVICES[::-1]
    kind = next((kind for kind in kinds if kind in devices), None)
    if kind is None:
        return Provider(name, f"its plugin finds no {device.upper() or 'device'}")
    provider = Provider(name, device=devices[kind], is_emulated=can_emulate and kind == "cpu")
    if name == QNN:
        backend = plugin.get_qnn_gpu_path() if device == "gpu" else plugin.get_qnn_htp_path()
        emulation = EMULATED_NPU if provider.is_emulated else {}
        return replace(provider, options={"backend_path": backend, **emulation})
    return replace(provider, faulty_prompt=FAULTY_PROMPT) if provider.is_emulated else provider


def installed(name: str, device: str) -> Provider:
    if plugin := plugin_of(name):
        return as_plugin(name, device, plugin)
    if name in ort.get_available_providers():
        options = {"backend_type": "gpu" if device == "gpu" else "htp"} if name == QNN else {}
        return Provider(name, options=options)
    advice = f" (pip install {DISTRIBUTIONS[name]})" if name in DISTRIBUTIONS else ""
    return Provider(name, f"the installed onnxruntime lacks it, and has no plugin for it{advice}")


@cache
def find(named: str) -> Provider:
    """`named` is from `provider_named`. A provider that is installed may still lack its driver."""
    name, _, device = named.partition("/")
    if name == CPU:
        return Provider(CPU)
    device = device or {QNN: "npu", WEBGPU: "gpu"}.get(name, "")
    try:
        provider = installed(name, device)
        if not provider.absence:
            options = ort.SessionOptions()
            options.log_severity_level = FATAL_ONLY
            model = onnx.parser.parse_model(TRIVIAL).SerializeToString()
            if name not in provider.session(model, options).get_providers():
                return Provider(name, "it does not start")
    except Exception as error:  # The runtime's errors share no narrower base class.
        return Provider(name, f"it does not start: {' '.join(str(error).split())[:200]}")
    return replace(provider, computes_in_half=(name, device) == (QNN, "npu"))
