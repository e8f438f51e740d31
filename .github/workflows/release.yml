# Builds a wheel for each platform, checks that it installs and starts, and attaches them all to a
# draft release. A person publishes the draft. Nothing is uploaded to a package index.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

# Each job asks for what it needs. Only the last can write, and it runs none of the project's code.
permissions: {}

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      version: ${{ steps.read.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # This brings the tags too.
          persist-credentials: false
      - name: Read the version, and check that its tag names this commit
        id: read
        run: |
          version=$(python3 -c '
          import tomllib
          with open("Cargo.toml", "rb") as manifest:
              print(tomllib.load(manifest)["workspace"]["package"]["version"])
          ')
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi
          # A run started by hand must not attach its wheels to the tag of another commit.
          if tagged=$(git rev-parse --quiet --verify "refs/tags/v$version^{commit}"); then
            if [[ $tagged != "$(git rev-parse HEAD)" ]]; then
              echo "::error::v$version is the tag of another commit. Raise the version in Cargo.toml."
              exit 1
            fi
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"

  wheel:
    needs: version
    name: wheel (${{ matrix.target }})
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    strategy:
      fail-fast: false
      # Each wheel is built on its own architecture, so that the same job can run it.
      matrix:
        include:
          - target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64:latest
          - target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64:latest
          - target: aarch64-apple-darwin
            runner: macos-15
          - target: x86_64-apple-darwin
            runner: macos-15-intel
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          command: build
          args: --release --out dist
          target: ${{ matrix.target }}
          rust-toolchain: 1.95.0
          # These two apply only on Linux.
          manylinux: "2_28"
          container: ${{ matrix.container }}
      - name: Install it in a fresh environment, and try the program and the package
        working-directory: ${{ runner.temp }}
        env:
          VERSION: ${{ needs.version.outputs.version }}
        run: |
          python -m venv fresh
          fresh/bin/python -m pip install --no-index "$GITHUB_WORKSPACE"/dist/*.whl
          printed=$(fresh/bin/coevo --version)
          echo "$printed"
          test "$printed" = "coevo $VERSION"
          fresh/bin/python -I -c "import coevo"
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  draft:
    needs: [version, wheel]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - name: Attach the wheels to a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          VERSION: ${{ needs.version.outputs.version }}
        # Where the tag does not exist yet, GitHub makes it at this commit when the draft is published.
        run: >
          gh release create "v$VERSION" dist/*.whl
          --draft --target "$GITHUB_SHA" --title "coevo $VERSION" --generate-notes
