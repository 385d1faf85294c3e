name: Pull request

on:
  pull_request:
  # Pull requests can read only the caches of their base branch.
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  kernels:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - run: python -m pip install torch==2.13.0 triton
      - run: pytest -q tests/kernels

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - run: tox run -e lint

  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: default
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq openssh-server tcsh fish
      - run: tox run -e tests -- -n auto -q --shard ${{ matrix.shard }}/${{ strategy.job-total }} --report shard
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shard
          overwrite: true
          retention-days: 3

  other-runtimes:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: all
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq openssh-server
      - run: tox run -e tests -- -n auto -q -m runtime --backend all --backend torch-compile
      - run: opparity run --shard 1/40 --machine cortex-a53 --machine neoverse-n1
      - run: opparity run --shard 1/10 --device vulkan --device webgpu

  report:
    needs: tests
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - uses: ./.github/actions/merge
