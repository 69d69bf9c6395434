# The tests, on each system that qtool is released for.
name: Test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      # The tests compare shipped files byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - shell: bash
        run: scripts/test
