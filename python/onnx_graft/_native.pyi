from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

class Constant:
    def elements(self) -> list[float] | list[int]: ...

class ApplyOptions:
    config_json: str
    execution_provider: str
    device: str
    components: Sequence[str]
    onnx_standard: bool
    fixed_dims: Mapping[str, int]
    opset: int
    padding: str
    precision: str
    calibrate: bool
    max_size: str
    exact: bool
    strict: bool
    dry_run: bool
    explain: bool
    def add_surgeon(self, name: str, options: Mapping[str, str], /) -> None: ...
    def add_surgeon_list(self, surgeons: str, /) -> None: ...
    def set_config_path(self, path: Path, /) -> None: ...
    def set_calibration_data(self, path: Path, /) -> None: ...
    def reuse_weights(self) -> None: ...
    def protect(self, path: Path, /) -> None: ...

class VerifyOptions:
    python: str
    def add_feeds(self, path: Path, /) -> None: ...

class Capture:
    def __init__(self, checkpoint: str, bindings: Path | str, /) -> None: ...

def apply(
    source: bytes | Path,
    output: Path | None,
    options: ApplyOptions,
    checks: VerifyOptions | None,
    rules: Sequence[tuple[str, str, Callable[..., str | None] | None]],
    progress: Callable[[int, int], object] | None,
    task_progress: Callable[[str, float], object] | None,
    capture: Capture | None,
) -> tuple[str, str, bytes | None]: ...
def safetensors(path: Path, /) -> dict[str, tuple[int, list[int]]]: ...
def set_host_python(path: Path, /) -> None: ...
def inspect(source: bytes | Path, other: bytes | Path | None) -> dict[str, dict[str, str]]: ...
def catalog() -> str: ...
def check_rules(source: str, origin: str, /) -> None: ...
