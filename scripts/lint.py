"""Runs the formatters and linters. clang-tidy skips the files that have passed as they are."""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_FORMAT, CLANG_TIDY = "clang-format-22", "clang-tidy-22"
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def project_files() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [Path(name) for name in names.split("\0") if Path(name).is_file()]


def with_own_headers(path: Path, found: set[Path]) -> set[Path]:
    found.add(path)
    for name in INCLUDE.findall(path.read_text()):
        for header in (folder / name for folder in (path.parent, Path("src"), Path("include"))):
            if header.is_file() and header not in found:
                with_own_headers(header, found)
    return found


def commands_by_file(build: Path) -> list[dict[str, str]]:
    """The build compiles files in batches, where one can lean on the includes of another."""
    commands = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        batch = Path(entry["file"])
        members = INCLUDE.findall(batch.read_text()) if batch.parent.name == "Unity" else [batch]
        commands += [
            {**entry, "file": str(file), "command": entry["command"].replace(str(batch), str(file))}
            for file in members
        ]
    return commands


def tidy(sources: list[Path], build: Path, cache: Path) -> bool:
    database = commands_by_file(build)
    built = {Path(entry["file"]) for entry in database}
    (build / "lint").mkdir(exist_ok=True)
    (build / "lint/compile_commands.json").write_text(json.dumps(database))
    cache.mkdir(parents=True, exist_ok=True)

    def check(source: Path) -> bool:
        inputs = sorted(with_own_headers(source, {Path(".clang-tidy")}))
        stamp = cache / hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
        if stamp.exists():
            return True
        flags = (
            ["-p", str(build / "lint")]
            if source.resolve() in built
            else ["--", "-std=c++20", "-Iinclude", "-Isrc"]
        )
        done = subprocess.run(
            [CLANG_TIDY, "--quiet", source, *flags], capture_output=True, text=True, check=False
        )
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(check, sources))
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["lint", "format"])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_intermixed_args()
    files = args.files or project_files()
    cpp = [path for path in files if path.suffix in (".cc", ".h")]
    python = [path for path in files if path.suffix in (".py", ".pyi")]

    fixing = args.action == "format"
    verdicts = []
    if cpp:
        verdicts.append(
            succeeds(CLANG_FORMAT, *(["-i"] if fixing else ["--dry-run", "-Werror"]), *cpp)
        )
    if python:
        verdicts.append(succeeds("ruff", "format", "-q", *([] if fixing else ["--check"]), *python))
        verdicts.append(succeeds("ruff", "check", "-q", *(["--fix"] if fixing else []), *python))
    if not fixing:
        verdicts.append(not python or succeeds("mypy", "--cache-dir", args.cache / "mypy"))
        verdicts.append(
            tidy([path for path in cpp if path.suffix == ".cc"], args.build, args.cache)
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
