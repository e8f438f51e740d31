name: macOS

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal --target wasm32-wasip2
          rustup default 1.95.0
      - name: Run every test, the sandbox conformance suite among them
        shell: bash
        run: tests/run 2>&1 | tee "$RUNNER_TEMP/tests.log"
      - name: Check that Seatbelt was not skipped
        run: "! grep 'SKIPPED.*::seatbelt: this machine has no native sandbox' \"$RUNNER_TEMP/tests.log\""
      - name: Run the main job
        if: ${{ !cancelled() }}
        run: |
          cargo run --release --locked -- train keywords --out runs/evolver
          cargo run --release --locked -- run keywords --adapter runs/evolver
