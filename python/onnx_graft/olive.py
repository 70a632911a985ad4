"""Passes that an Olive workflow can name: `GraftSurgeries`, `GraftQuantize` and `GraftSimplify`.

Olive runs only the passes that its package config lists, and this module prints one:

    python -m onnx_graft.olive > graft_passes.json
    olive run --config workflow.json --package-config graft_passes.json
"""

import json
import logging
from pathlib import Path
from typing import Any, ClassVar

from olive.model import ONNXModelHandler
from olive.model.utils import resolve_onnx_path
from olive.package_config import OlivePackageConfig
from olive.passes import Pass
from olive.passes.onnx.common import get_external_data_config
from olive.passes.pass_config import PassConfigParam

from onnx_graft._apply import apply
from onnx_graft._describe import surgeons

__all__ = ["GraftQuantize", "GraftSimplify", "GraftSurgeries", "package_config"]

# Under Olive's own logger, so that the workflow's log level and handlers apply.
_logger = logging.getLogger("olive.passes.onnx_graft")

_FLAGS = {
    "exact": "Permit exact rewrites only.",
    "strict": "Fail if a surgery changes nothing.",
    "verify": "Check the rewrites on ONNX Runtime.",
}
_OPTION_TYPES = {"boolean": bool, "integer": int, "number": float, "string": str}


def _shared_config() -> dict[str, Any]:
    flags = {
        name: PassConfigParam(type_=bool, default_value=False, description=description)
        for name, description in _FLAGS.items()
    }
    return {**flags, **get_external_data_config()}


def _run_surgeries(
    olive_pass: Any, model: Any, config: Any, path: str, settings: dict[str, Any], rules: list[str]
) -> Any:
    """`settings` are those of a `GraphSurgeries` pass, but for how the weights are stored."""
    output = Path(resolve_onnx_path(path, Path(model.model_path).name))
    layout = {key: getattr(config, key) for key in get_external_data_config()}
    provider = olive_pass.accelerator_spec.execution_provider
    accelerators = [{"execution_providers": [provider]}] if provider else []
    result = apply(
        model.model_path,
        output,
        config={
            "passes": {"graft": {"type": "GraphSurgeries", **settings, **layout}},
            "target": {"accelerators": accelerators},
        },
        rules=rules,
        **{name: getattr(config, name) for name in _FLAGS},
    )
    _logger.info("%s", result)
    for holder in (result.report, *result.report["models"]):
        for warning in holder["warnings"]:
            _logger.warning("%s", warning)
    # Olive copies data files along only if it is told of their folder.
    if len(result.report["files_written"]) > 1:
        return ONNXModelHandler(model_path=output.parent, onnx_file_name=output.name)
    return ONNXModelHandler(model_path=output)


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
            **_shared_config(),
        }

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        keys = ("surgeries", "remove_duplicate_initializers")
        settings = {key: getattr(config, key) for key in keys}
        return _run_surgeries(self, model, config, output_model_path, settings, config.rules)


class _SurgeonPass(Pass):  # type: ignore[misc]
    """One surgeon, whose options are the pass's own."""

    surgeon: ClassVar[str]

    @classmethod
    def _options(cls) -> list[dict[str, Any]]:
        return list(next(each for each in surgeons() if each["name"] == cls.surgeon)["options"])

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        # An option that is not set is left out, and so gets the surgeon's default.
        options = {
            option["name"]: PassConfigParam(
                type_=_OPTION_TYPES.get(option["type"], list[Any] | dict[str, Any]),
                description=option["help"],
            )
            for option in cls._options()
        }
        return {**options, **_shared_config()}

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        options = {option["name"]: getattr(config, option["name"]) for option in self._options()}
        settings = {
            "surgeries": [{"surgeon": self.surgeon, **options}],
            "remove_duplicate_initializers": False,
        }
        return _run_surgeries(self, model, config, output_model_path, settings, [])


class GraftQuantize(_SurgeonPass):
    """Takes the options of the surgeon `QuantizeWeights`."""

    surgeon = "QuantizeWeights"

    @staticmethod
    def is_accelerator_agnostic(accelerator_spec: Any) -> bool:
        return False


class GraftSimplify(_SurgeonPass):
    """Takes the options of the surgeon `Simplify`."""

    surgeon = "Simplify"


def package_config() -> dict[str, Any]:
    """Olive's own package config with graft's passes added, for `olive.workflows.run`."""
    config: dict[str, Any] = json.loads(
        Path(OlivePackageConfig.get_default_config_path()).read_text(encoding="utf-8")
    )
    for name in ("GraftQuantize", "GraftSimplify", "GraftSurgeries"):
        config["passes"][name] = {
            **config["passes"]["GraphSurgeries"],
            "module_path": f"onnx_graft.olive.{name}",
        }
    return config


if __name__ == "__main__":
    print(json.dumps(package_config(), indent=2))
