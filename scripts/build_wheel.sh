#!/usr/bin/env bash
# Builds a wheel that needs nothing beyond the system's C and C++ libraries, into dist/ or $1.
# The tools are in requirements/integration/install.txt.
set -euo pipefail
target=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."

plain=$(mktemp -d)
trap 'rm -rf "$plain"' EXIT
python -m build --wheel --outdir "$plain" --config-setting=cmake.define.GRAFT_STANDALONE=ON
# An archive of protobuf is not position-independent, so the module gets copies of the libraries.
python -m auditwheel repair --wheel-dir "$target" "$plain"/*.whl
