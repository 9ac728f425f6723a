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
        node: [20, 22, 24]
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

  # The store itself on musl. The brokers come from Debian, so CI is unset to let the tests that need one be skipped.
  alpine:
    runs-on: ubuntu-24.04 # Actions run in an Alpine container only on x64.
    timeout-minutes: 60
    container:
      image: node:22-alpine
      options: --privileged --init
    steps:
      - run: apk add --no-cache bash coreutils git procps strace util-linux
      - uses: actions/checkout@v4
      - run: npm ci --ignore-scripts
      - run: npm run build:tools
      - run: env -u CI npx vitest run test/ring/ test/client/ test/jobs/ test/process/ test/platform/ test/recovery/

  # The tests that need neither Linux nor a broker. The others are listed at the end of the run.
  laptop:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
        node: [20, 22, 24]
        include:
          - os: windows-2025
            node: "22.16" # Its stat and fstat differ in dev.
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
