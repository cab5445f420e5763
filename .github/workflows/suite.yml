name: Portability suite

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conform:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - system: ubuntu-latest
            backend: vulkan
            launcher: scripts/with-gpu
          - system: macos-latest
            backend: metal
          - system: windows-latest
            backend: dx12
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo build --locked --release --workspace

      # Without DXC wgpu falls back to FXC, which has no subgroups or 64-bit integers.
      - name: Put the Windows SDK's DXC beside the program
        if: matrix.backend == 'dx12'
        run: |
          kits=("/c/Program Files (x86)/Windows Kits/10/bin"/10.*/x64/dxcompiler.dll)
          newest=$(dirname "${kits[-1]}")
          cp "$newest/dxcompiler.dll" "$newest/dxil.dll" target/release

      - run: >
          ${{ matrix.launcher }} target/release/anywarp conform --quick
          --timeout 600 --json conform.json --markdown "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: conform-${{ matrix.backend }}
          path: conform.json
