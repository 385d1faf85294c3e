name: Install opparity
description: Python and opparity, and optionally runtimes, which are cached until a lock changes.

inputs:
  runtimes:
    description: '"default", "all", or empty for none'
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: pyproject.toml
    - shell: bash
      run: |
        python -m pip install . tox
        echo "OPPARITY_CACHE_DIR=$RUNNER_TEMP/opparity" >> "$GITHUB_ENV"
    - id: restore
      if: inputs.runtimes != ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/opparity/envs
        key: runtimes-${{ inputs.runtimes }}-${{ runner.os }}-${{ hashFiles('harness/environments/locks/*') }}
    - if: inputs.runtimes != ''
      shell: bash
      run: opparity setup ${{ inputs.runtimes == 'all' && '--backend all --backend torch-compile' || '' }}
    - if: inputs.runtimes == 'all'
      shell: bash
      run: opparity setup --machine neoverse-n1 && opparity setup --device vulkan --device webgpu
    # Saved at once: a job that then finds a divergence fails, and would save nothing.
    - if: inputs.runtimes != '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/opparity/envs
        key: ${{ steps.restore.outputs.cache-primary-key }}
