"""Sessions on the providers that run without their hardware, and where they place each node."""

import importlib
import os
from collections import Counter
from functools import cache

import onnx
import onnxruntime as ort
import pytest

CPU = "CPUExecutionProvider"
PLUGINS = {
    "webgpu": ("onnxruntime_ep_webgpu", "WebGpuExecutionProvider"),
    "qnn": ("onnxruntime_qnn", "QNNExecutionProvider"),
}
EMPTY = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["" : 21]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
)


@cache
def plugin(provider):
    """Its package, registered with the runtime. None if that is not installed."""
    package, name = PLUGINS[provider]
    try:
        module = importlib.import_module(package)
    except ImportError:
        return None
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    ort.set_default_logger_severity(4)
    if name not in {device.ep_name for device in ort.get_ep_devices()}:
        ort.register_execution_provider_library(name, module.get_library_path())
    return module


def default_options(provider):
    if provider != "qnn":
        return {}
    return {"backend_path": plugin("qnn").get_qnn_htp_path(), "soc_model": "60", "htp_arch": "73"}


class Session:
    """The runtime's optimiser is off, as it could hide a difference or repair a placement."""

    def __init__(self, provider, model, options=None, optimized=False):
        settings = ort.SessionOptions()
        if not optimized:
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads = 1
        settings.log_severity_level = 4
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        self.name = CPU if provider == "cpu" else PLUGINS[provider][1]
        if provider != "cpu":
            assert plugin(provider)
            devices = [device for device in ort.get_ep_devices() if device.ep_name == self.name]
            settings.add_provider_for_devices(
                devices[:1], default_options(provider) | (options or {})
            )
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        self.session = ort.InferenceSession(source, settings, enable_fallback=False)
        self.parts = self.session.get_provider_graph_assignment_info()

    def nodes_elsewhere(self):
        return [
            node for part in self.parts if part.ep_name != self.name for node in part.get_nodes()
        ]

    def operators_on_cpu(self):
        return Counter(node.op_type for node in self.nodes_elsewhere())

    def partitions(self):
        """Of a provider that compiles."""
        return sum(part.ep_name == self.name for part in self.parts)

    def run(self, feeds):
        results = self.session.run(None, {v.name: feeds[v.name] for v in self.session.get_inputs()})
        return dict(zip((v.name for v in self.session.get_outputs()), results, strict=True))


@cache
def runs_here(provider):
    """WebGPU's plugin also installs where there is no adapter."""
    if provider == "cpu":
        return True
    try:
        Session(provider, EMPTY)
    except Exception:  # ONNX Runtime's errors share no narrower base class.
        return False
    return True


def require(provider):
    """GRAFT_PROVIDERS names those that must be there, so that CI cannot skip them unnoticed."""
    if runs_here(provider):
        return
    assert provider not in os.environ.get("GRAFT_PROVIDERS", "").split(","), f"no {provider}"
    pytest.skip(f"not run: there is no {provider} here")
