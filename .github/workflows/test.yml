name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Every test, and a skipped one fails the run. The tests mount disks and change users, hence the privileges.
  linux:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
        node: [20, 24]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    container:
      image: node:${{ matrix.node }}-bookworm
      options: --privileged --init --volume /dev:/dev
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests build an earlier release.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: bash .ci/run

  # The tests that need neither Linux nor a broker. The others are listed at the end of the run.
  laptop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
        node: [20, 24]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - run: npm ci
      - run: npm test
      - run: npm run demo
