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

jobs:
  night:
    runs-on: ubuntu-24.04
    timeout-minutes: 110
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: all
      - run: python -m pip install psutil
      - id: history
        uses: actions/cache/restore@v4
        with:
          path: reports
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      # With exec, the signal of a cancelled job reaches the night, which then writes what it has.
      # A job that is run again has the same seed, and so goes on from its journal.
      - env:
          SEED: ${{ inputs.seed || github.run_id }}
          MODE: ${{ inputs.mode }}
        run: exec python tools/nightly.py --seed "$SEED" ${MODE:+--mode "$MODE"}
      - name: Show tonight, and keep the last 30 nights
        id: keep
        if: always() && steps.history.outcome == 'success'
        run: |
          printf '%s\n' reports/* | head -n -30 | xargs -r rm -r
          page=$(find reports -name index.html | sort | tail -n 1)
          if [ -n "$page" ]; then
            cp -r "$(dirname "$page")" report
            cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
          fi
          rm -f reports/*/{index.html,summary.md,junit.xml}
      - if: always() && steps.keep.outcome == 'success'
        uses: actions/cache/save@v4
        with:
          path: reports
          key: ${{ steps.history.outputs.cache-primary-key }}
      - if: always() && hashFiles('report/report.json') != ''
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
          overwrite: true

  tests-at-full-size:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
        with:
          runtimes: all
      - run: tox run -e tests -- -n auto -q --backend all --size full tests/backends/test_computed_operands.py
