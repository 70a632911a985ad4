"""The one surgeon that docs/writing-a-surgeon.md writes in three ways."""

import re
import shutil

import numpy as np
import onnx
import pytest
from conftest import BUILD
from support import ROOT, assert_same, attributes_of, call, graft, links_the_library, python, run

EXAMPLE = ROOT / "examples" / "scaled_matmul"
MODEL = EXAMPLE / "model.onnxtxt"


def assert_fused(path):
    result = onnx.load(path)
    assert [(n.op_type, attributes_of(n)) for n in result.graph.node] == [
        ("FusedMatMul", {"alpha": 0.125})
    ]
    random = np.random.default_rng(0)
    feeds = {"q": random.random((2, 3, 8), "f4"), "k": random.random((2, 8, 5), "f4")}
    assert_same(run(onnx.parser.parse_model(MODEL.read_text()), feeds), run(result, feeds))


def test_as_a_rule_file(tmp_path):
    graft("apply", MODEL, "-o", tmp_path / "out.onnx", "--rules", EXAMPLE / "rules.onnxtxt")
    assert_fused(tmp_path / "out.onnx")


@links_the_library
def test_in_python(tmp_path):
    python(EXAMPLE / "surgeon.py", MODEL, tmp_path / "out.onnx")
    assert_fused(tmp_path / "out.onnx")


@links_the_library
def test_in_cpp_against_the_installed_package(tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    for path in [*prefix.glob("include/**/*.h"), *prefix.glob("lib*/**/*.cmake")]:
        assert not re.search(r'#include (<onnx|<google|"(?!graft/))', path.read_text()), path
        assert str(ROOT) not in path.read_text(), path

    source, build = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "build"
    call("cmake", "-G", "Ninja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", build)
    call(build / "fuse_scaled_matmul", MODEL, tmp_path / "out.onnx")
    assert_fused(tmp_path / "out.onnx")


@pytest.mark.parametrize("name", ["rules.onnxtxt", "surgeon.py", "surgeon.cc", "CMakeLists.txt"])
def test_the_guide_shows_what_is_tested(name):
    """Every listing that follows a link to a file is a part of that file."""
    guide = (ROOT / "docs" / "writing-a-surgeon.md").read_text()
    listing = re.search(rf"scaled_matmul/{re.escape(name)}\).*?```\w*\n(.*?)```", guide, re.DOTALL)
    assert listing[1] in (EXAMPLE / name).read_text()
