# The real systems that .ci/run can only emulate, and the wheel. This file has not run yet.
name: platforms
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip wheel --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist

  test:
    needs: wheel
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - run: >-
          python -m pip install --only-binary=:all: dist/*.whl
          einops hypothesis joblib mpmath pandas pytest pytest-xdist scipy
      - run: python -m pytest -n auto -m "not slow" --without-peers
