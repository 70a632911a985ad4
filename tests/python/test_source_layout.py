"""Rules about where code may go, beyond those that the build enforces."""

import json
import re

import pytest
from support import ROOT, graft

INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
# The C++ standard's headers have no extension. Any other that is not one of these is the system's.
LIBRARIES = ("CLI/", "fmt/", "google/", "hwy/", "nanobind/", "nlohmann/", "onnx/", "tsl/")
LIBRARIES += ("mimalloc.h", "xxhash.h")
# Standard, but a way around src/platform.
SYSTEM_IN_DISGUISE = {"csignal", "fstream"}
SYSTEM_CALL = re.compile(r"\b(?:getenv|setenv|fopen|popen|dlopen|std::system)\(")


def sources(*folders):
    found = [path for name in folders for path in (ROOT / name).rglob("*.[ch]*") if path.is_file()]
    assert found
    return sorted(found)


def uses_of_the_system(source, folder):
    def is_system(header):
        if header == "platform/posix.h" or header in SYSTEM_IN_DISGUISE:
            return True
        is_ours = any((base / header).exists() for base in (ROOT / "src", ROOT / "include", folder))
        return "." in header and not is_ours and not header.startswith(LIBRARIES)

    return [*filter(is_system, INCLUDE.findall(source)), *SYSTEM_CALL.findall(source)]


def test_only_the_posix_files_of_platform_use_the_system():
    found = {
        str(path.relative_to(ROOT)): uses
        for path in sources("src", "include", "python/bindings")
        if not (path.parent == ROOT / "src/platform" and path.stem.endswith("posix"))
        and (uses := uses_of_the_system(path.read_text(), path.parent))
    }
    assert found == {}


@pytest.mark.parametrize(
    "line",
    [
        "#include <unistd.h>",
        "#  include <sys/mman.h>",
        '#include "dlfcn.h"',
        '#include "platform/posix.h"',
        "#include <csignal>",
        'const char* home = std::getenv("HOME");',
    ],
)
def test_a_use_of_the_system_is_noticed(line):
    source = f'#include <vector>\n#include "platform/file.h"\n{line}\n'
    assert len(uses_of_the_system(source, ROOT / "src/io")) == 1


def test_only_the_profiles_name_surgeons():
    """Whatever else is to be known of a surgeon, it declares in its traits."""
    names = [surgeon["name"] for surgeon in json.loads(graft("list", "--json").stdout)["surgeons"]]
    name_in_string = re.compile(rf'"[^"\n]*\b({"|".join(names)})\b[^"\n]*"')
    naming = {
        str(path.relative_to(ROOT))
        for path in sources("src/pipeline", "src/package", "src/olive", "src/report", "src/cli")
        if name_in_string.search(path.read_text())
    }
    assert naming
    assert all(path.startswith("src/pipeline/profiles") for path in naming), naming


def test_headers_leave_out_the_libraries_that_are_slow_to_compile():
    slow = {"nlohmann/json.hpp", "base/json.h", "CLI/CLI.hpp"}
    including = {
        str(path.relative_to(ROOT))
        for path in sources("src", "include")
        if path.suffix == ".h" and slow & set(INCLUDE.findall(path.read_text()))
    }
    assert including == {"src/base/json.h"}
