# Builds the wheels and the shell, and attaches them to a draft of a release. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"

      # On Linux the wheel is built in a container, so this comes first and has its own directory.
      - name: Build the shell
        run: |
          rustup toolchain install
          cargo build --release --locked --package icesql --features hdfs,hive --target-dir shell
          mkdir dist
          program=icesql
          if [[ $RUNNER_OS == Windows ]]; then program=icesql.exe; fi
          tar -czf "dist/icesql-$TARGET.tar.gz" LICENSE -C shell/release "$program"

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --manifest-path python/Cargo.toml --out dist

      - name: Try both
        run: |
          (($(cat dist/*.whl | wc -c) < 70000000))
          python -m pip install --no-index dist/*.whl
          shell/release/icesql -f examples/cdc_merge.sql
          python -c "import icesql; assert icesql.connect().table('customers').delete('id = 1').rows_deleted"
          icesql -c 'SELECT * FROM customers'

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes 'See CHANGELOG.md.'
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
