name: Merge the shards
description: Joins the shard-* artifacts into report/, and makes it an artifact and the job's summary.

runs:
  using: composite
  steps:
    - uses: actions/download-artifact@v5
      with:
        pattern: shard-*
        path: shards
    - shell: bash
      run: opparity merge shards/* --report report
    - if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
      shell: bash
      run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
    - if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: report
        path: report
        overwrite: true
