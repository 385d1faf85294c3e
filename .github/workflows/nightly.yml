name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of an earlier night; empty for a fresh one
        default: ""
      mode:
        description: A mode of tools/nightly.py; empty for those whose turn it is
        default: ""

permissions:
  contents: read

concurrency: nightly

env:
  # New each night, the same in every job, and recorded in the report.
  SEED: ${{ inputs.seed || github.run_id }}

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: all
      # With exec, the signal of a cancelled job reaches opparity, which then writes what it has.
      - run: >-
          exec opparity run --backend all --size full --data special --no-cache --seed "$SEED"
          --shard ${{ matrix.shard }}/${{ strategy.job-total }} --report shard
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shard
          overwrite: true
          retention-days: 3

  hunt:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        among: [no-graphs, graphs]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: all
      - run: >-
          opparity hunt --${{ matrix.among }} --backend all --data special --time 1800
          --seed "$SEED" --out finds
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: finds-${{ matrix.among }}
          path: finds
          overwrite: true
          if-no-files-found: ignore

  modes:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: all
      - env:
          MODE: ${{ inputs.mode }}
        run: exec python tools/nightly.py --only-modes --seed "$SEED" ${MODE:+--mode "$MODE"}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: modes
          path: reports/modes
          overwrite: true

  report:
    needs: suite
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - id: history
        uses: actions/cache/restore@v4
        with:
          path: reports
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - uses: ./.github/actions/merge
        with:
          history: reports
      - name: Compare with the previous night
        if: ${{ !cancelled() && hashFiles('report/report.json') != '' && hashFiles('reports/*/report.json') != '' }}
        run: opparity diff reports report
      - name: Keep the last 30 nights
        id: keep
        if: ${{ !cancelled() && hashFiles('report/report.json') != '' }}
        run: |
          install -D report/report.json "reports/$(date -u +%Y%m%dT%H%M%SZ)/report.json"
          printf '%s\n' reports/* | head -n -30 | xargs -r rm -r
      - if: ${{ !cancelled() && steps.keep.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: reports
          key: ${{ steps.history.outputs.cache-primary-key }}
