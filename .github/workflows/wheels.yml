name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64 }
          - { runner: ubuntu-24.04-arm, target: aarch64 }
          - { runner: macos-15, target: aarch64 }
          - { runner: windows-2025, target: x64 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Cargo.toml asks for the stable ABI, so each wheel serves Python 3.11 and later.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          args: --release --locked --out dist
          manylinux: "2_28"
      # On Windows it is part of the Visual C++ runtime, which the runner has.
      - name: Install the OpenMP library that LightGBM needs
        run: |
          case $RUNNER_OS in
            Linux) sudo apt-get update && sudo apt-get install --yes libgomp1 ;;
            macOS) brew install libomp ;;
          esac
      - name: Run the quick tests on the wheel
        run: |
          python -m pip install "pip>=25.1"
          python -m pip install dist/*abi3*.whl --group test
          python -m pytest tests -m "not slow" --numprocesses auto --dist loadfile
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
