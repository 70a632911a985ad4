name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    # The packages that ./dev installs are Debian 12's.
    container: debian:12
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: tests
            command: .ci/run
          - name: wheel
            command: |
              ./dev build --target graft_command
              python3 -m venv /tmp/tools
              . /tmp/tools/bin/activate
              pip install -r requirements/test.txt -r requirements/integration/install.txt
              pytest tests/integration/test_install.py
              scripts/build_wheel.sh
    steps:
      - run: apt-get update -qq && apt-get install -y -qq ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ matrix.name }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.name }}-
      - run: ${{ matrix.command }}
      - if: matrix.name == 'wheel'
        uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error
