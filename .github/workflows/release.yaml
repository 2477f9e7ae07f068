name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  # The same as in ci.yaml.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  # Built once, so that every archive deploys the same bytes.
  stack:
    strategy:
      matrix:
        include:
          - {architecture: x86_64, target: x86_64-unknown-linux-gnu}
          - {architecture: arm64, target: aarch64-unknown-linux-gnu}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - name: Check that the tag is Cargo.toml's version
        run: |
          if [ "$GITHUB_REF_NAME" != "v$(make version)" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, and the version in Cargo.toml is $(make version)."
            exit 1
          fi
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: make stack ARCHITECTURE="$ARCHITECTURE"
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: stack-${{ matrix.architecture }}
          path: dist/stack-${{ matrix.architecture }}
          if-no-files-found: error
          compression-level: 0

  # Each on its own kind of machine, since packing an archive runs the CLI.
  archive:
    needs: stack
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: stack-x86_64
          path: dist/stack-x86_64
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make cli archive
      - name: Check that each program runs from the unpacked archive
        run: |
          tar -xzf dist/*.tar.gz -C "$RUNNER_TEMP"
          cd "$RUNNER_TEMP"/coracle-*/bin
          ./coracle --version
          ./helm version
          ./helm3 version
          ./kustomize version
          ./sops --version --disable-version-check
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: archive-${{ matrix.runner }}
          path: dist/*.tar.gz
          if-no-files-found: error
          compression-level: 0

  # The only job that can write. It runs none of the project's code.
  publish:
    needs: [ci, archive]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
      - name: Gather the archives and their checksums
        run: |
          mkdir release
          mv archive-*/*.tar.gz release
          for stack in stack-*; do
            tar -czf "release/coracle-${GITHUB_REF_NAME#v}-$stack.tar.gz" --owner 0 --group 0 "$stack"
          done
          cd release
          sha256sum -- *.tar.gz >SHA256SUMS
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          gh release create "$GITHUB_REF_NAME" release/* --verify-tag --prerelease="$PRERELEASE" \
            --title "Coracle ${GITHUB_REF_NAME#v}" \
            --notes "The [changelog]($GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md) has the changes and the upgrade steps."
