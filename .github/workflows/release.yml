name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, platform: x86_64-unknown-linux-gnu, file: onus }
          - { runner: macos-latest, platform: aarch64-apple-darwin, file: onus }
          - { runner: windows-latest, platform: x86_64-pc-windows-msvc, file: onus.exe }
    runs-on: ${{ matrix.runner }}
    env:
      FILE: ${{ matrix.file }}
      ARCHIVE: onus-${{ github.ref_name }}-${{ matrix.platform }}.tar.gz
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo build --release --locked --package onus
      - name: The tag is the version, and the binary works
        run: |
          cp "target/release/$FILE" .
          test "$("./$FILE" --version)" = "onus ${GITHUB_REF_NAME#v}"
          "./$FILE" lab run boolean
      - run: tar czf "$ARCHIVE" "$FILE" README.md LICENSE-MIT LICENSE-APACHE docs examples
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: onus-*.tar.gz
  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum onus-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes onus-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
