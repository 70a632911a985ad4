"""Writes the first section of a provider's file in src/ops/kernels, whose README explains it."""

import argparse
import re
import sys
from importlib.metadata import version
from pathlib import Path

import onnxruntime as ort

ROOT = Path(__file__).parent.parent
TABLES = ROOT / "src" / "ops" / "kernels"
PROBED = ("cpu", "webgpu")
ON_HTP = ("qnn-htp", "qnn")
REGISTERED = {"cuda": "CUDAExecutionProvider", "dml": "DmlExecutionProvider"}
FIRST_SECTION = re.compile(r"^\[.*?\n(?=\n\[|\)\")", re.MULTILINE | re.DOTALL)

sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests" / "python")]


def stored_section(provider: str) -> list[str]:
    return str(FIRST_SECTION.findall((TABLES / f"{provider}.inc").read_text())[0]).splitlines()


def heading(provider: str) -> str:
    if provider in REGISTERED:
        return f"[read: the kernels that ONNX Runtime {ort.__version__} registers]"
    plugin = f", WebGPU plugin {version('onnxruntime-ep-webgpu')}" if provider == "webgpu" else ""
    if provider in ON_HTP:
        plugin = f", QNN plugin {version('onnxruntime-qnn')}"
    return f"[run: ONNX Runtime {ort.__version__}{plugin}]"


def found_entries(provider: str) -> list[str]:
    import form_probes
    import htp_probes
    import kernel_probes

    if provider in ON_HTP:
        return list(htp_probes.rows(provider))
    if provider in REGISTERED:
        return list(kernel_probes.registered_rows(REGISTERED[provider]))
    return [*kernel_probes.probed_rows(provider), *form_probes.form_rows(provider)]


def write(provider: str) -> None:
    path = TABLES / f"{provider}.inc"
    section = "".join(f"{line}\n" for line in [heading(provider), *found_entries(provider)])
    path.write_text(FIRST_SECTION.sub(lambda _: section, path.read_text(), count=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("provider", choices=[*PROBED, *ON_HTP, *REGISTERED])
    write(parser.parse_args().provider)
