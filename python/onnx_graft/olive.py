"""`GraftSurgeries`, a pass that an Olive workflow can name in place of `GraphSurgeries`.

Olive runs only the passes that its package config lists, and this module prints one:

    python -m onnx_graft.olive > graft_passes.json
    olive run --config workflow.json --package-config graft_passes.json
"""

import json
import logging
from pathlib import Path
from typing import Any

from olive.model import ONNXModelHandler
from olive.model.utils import resolve_onnx_path
from olive.package_config import OlivePackageConfig
from olive.passes import Pass
from olive.passes.onnx.common import get_external_data_config
from olive.passes.pass_config import PassConfigParam

from onnx_graft._apply import apply

__all__ = ["GraftSurgeries", "package_config"]

# Under Olive's own logger, so that the workflow's log level and handlers apply.
_logger = logging.getLogger("olive.passes.onnx_graft")

_FLAGS = {
    "exact": "Permit exact rewrites only.",
    "strict": "Fail if a surgery changes nothing.",
    "verify": "Check the rewrites on ONNX Runtime.",
}


class GraftSurgeries(Pass):  # type: ignore[misc]
    """Takes every option of `GraphSurgeries`, and also `rules`, `exact`, `strict` and `verify`."""

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        return {
            "surgeries": PassConfigParam(
                type_=list[dict[str, Any]],
                required=True,
                description="The surgeons to run in order, each with its options.",
            ),
            "remove_duplicate_initializers": PassConfigParam(
                type_=bool, default_value=True, description="Merge equal weights at the end."
            ),
            "rules": PassConfigParam(
                type_=list[str],
                default_value=[],
                description="Rule files whose surgeons the surgeries may name.",
            ),
            **{
                name: PassConfigParam(type_=bool, default_value=False, description=description)
                for name, description in _FLAGS.items()
            },
            **get_external_data_config(),
        }

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        output = Path(resolve_onnx_path(output_model_path, Path(model.model_path).name))
        shared = ["surgeries", "remove_duplicate_initializers", *get_external_data_config()]
        surgeries = {"type": "GraphSurgeries", **{key: getattr(config, key) for key in shared}}
        provider = self.accelerator_spec.execution_provider
        accelerators = [{"execution_providers": [provider]}] if provider else []
        result = apply(
            model.model_path,
            output,
            config={"passes": {"graft": surgeries}, "target": {"accelerators": accelerators}},
            rules=config.rules,
            exact=config.exact,
            strict=config.strict,
            verify=config.verify,
        )
        _logger.info("%s", result)
        # Olive copies data files along only if it is told of their folder.
        if len(result.report["files_written"]) > 1:
            return ONNXModelHandler(model_path=output.parent, onnx_file_name=output.name)
        return ONNXModelHandler(model_path=output)


def package_config() -> dict[str, Any]:
    """Olive's own package config with `GraftSurgeries` added, for `olive.workflows.run`."""
    config: dict[str, Any] = json.loads(
        Path(OlivePackageConfig.get_default_config_path()).read_text(encoding="utf-8")
    )
    config["passes"]["GraftSurgeries"] = {
        **config["passes"]["GraphSurgeries"],
        "module_path": "onnx_graft.olive.GraftSurgeries",
    }
    return config


if __name__ == "__main__":
    print(json.dumps(package_config(), indent=2))
