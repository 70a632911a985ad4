"""Running models on ONNX Runtime's CUDA provider."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort

PROVIDER, DEVICE = "CUDAExecutionProvider", "cuda"


def is_available():
    """A build with the provider also installs where there is no GPU."""
    if PROVIDER not in ort.get_available_providers():
        return False
    try:
        ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), DEVICE)
    except Exception:  # ONNX Runtime's errors share no narrower base class.
        return False
    return True


class OnCuda:
    """The runtime's optimiser is off, as it could hide a difference or repair a placement."""

    def __init__(self, path):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        self.session = ort.InferenceSession(str(path), options, [PROVIDER])
        self.session.disable_fallback()
        assert self.session.get_providers()[0] == PROVIDER
        self.graph = onnx.load(path, load_external_data=False).graph
        self.inputs = {value.name: value.type.tensor_type for value in self.graph.input}

    def operators_on_cpu(self):
        parts = self.session.get_provider_graph_assignment_info()
        return Counter(
            node.op_type for part in parts if part.ep_name != PROVIDER for node in part.get_nodes()
        )

    def dtype(self, name):
        return onnx.helper.tensor_dtype_to_np_dtype(self.inputs[name].elem_type)

    def run(self, feeds):
        names = [value.name for value in self.session.get_inputs()]
        results = self.session.run(None, {n: feeds[n].astype(self.dtype(n)) for n in names})
        return dict(zip((value.name for value in self.graph.output), results, strict=True))

    def decode(self, tokens, prompt, shares_buffer):
        """The logits of a prompt and of each later token, with the caches on the device."""
        batch, length = tokens.shape
        names = [name for name in self.inputs if name.startswith("past_key_values")]

        def cache(name, size):
            dims = self.inputs[name].shape.dim
            shape = [batch, dims[1].dim_value, size, dims[3].dim_value]
            # As bytes, since numpy has neither bfloat16 nor FP8. An empty one needs an address too.
            count = max(np.prod(shape), 1) * self.dtype(name).itemsize
            return shape, ort.OrtValue.ortvalue_from_numpy(np.zeros(count, np.uint8), DEVICE)

        pasts = {name: cache(name, length + 5 if shares_buffer else 0) for name in names}
        logits, start = [], 0
        for end in range(prompt, length + 1):
            presents = pasts if shares_buffer else {name: cache(name, end) for name in names}
            binding = self.session.io_binding()
            for name, array in token_feeds(tokens[:, :end], start).items():
                if name in self.inputs:
                    binding.bind_cpu_input(name, array)
            binding.bind_output("logits")
            for name in names:
                for bind, port, (shape, buffer) in (
                    (binding.bind_input, name, pasts[name]),
                    (
                        binding.bind_output,
                        name.replace("past_key_values", "present"),
                        presents[name],
                    ),
                ):
                    bind(port, DEVICE, 0, self.inputs[name].elem_type, shape, buffer.data_ptr())
            self.session.run_with_iobinding(binding)
            logits.append(binding.get_outputs()[0].numpy().copy())
            pasts, start = presents, end
        return np.concatenate(logits, 1)


def token_feeds(tokens, start=0):
    """For the tokens from `start` on, none of them padding."""
    positions = np.tile(np.arange(start, tokens.shape[1]), (len(tokens), 1))
    return {
        "input_ids": np.ascontiguousarray(tokens[:, start:]),
        "attention_mask": np.ones_like(tokens),
        "position_ids": positions,
    }
