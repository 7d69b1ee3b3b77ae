# A version's tag builds the archive and the image, and drafts a release with the archive.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  archive:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
      - run: scripts/package
        shell: bash -el {0}
      - run: docker build --tag shoal . && docker run --rm shoal --version
      - run: gh release create "$GITHUB_REF_NAME" dist/*.tar.gz --draft --verify-tag
        env:
          GH_TOKEN: ${{ github.token }}
