# This workflow has never been run. It has only been checked with actionlint.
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
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The last version becomes python3. .ci/run finds the other as python3.15.
          python-version: |
            3.15
            3.11
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Allow the unprivileged user namespaces that bubblewrap needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Lint, type-check and test
        run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python-version: ["3.11", "3.15"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python-version }}
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Install the programs that tests use
        run: brew install git-lfs ripgrep tmux
      - name: Install the package and the MCP reference servers
        run: |
          make .venv/installed
          .venv/bin/python -m tests.support.reference_servers
      - name: Test
        # With CI set, a test that needs a Linux-only program such as bubblewrap fails instead of being skipped.
        run: env -u CI make test test-slow
