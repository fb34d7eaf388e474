# Publishes the version that a tag names. It has been linted, and has never run.
# docs/development/releases.md lists the variables and the secret that it needs.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

concurrency: release-${{ github.ref_name }}

defaults:
  run:
    shell: bash

env:
  TAG: ${{ github.ref_name }}
  IMAGE: ${{ vars.IMAGE }}

jobs:
  # The build runs other people's code, so it gets no secret and no right to write.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Let the builder run arm64 programs
        run: sudo apt-get update -qq && sudo apt-get install -qq qemu-user-static
      - name: Build
        run: make release PLATFORM=linux/amd64,linux/arm64
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/pinfold-*/*
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - name: Check the files
        run: cd "pinfold-${TAG#v}" && sha256sum --check --strict SHA256SUMS
      - name: Refuse to replace a published version
        run: |
          published=$(gh api --paginate "repos/$GH_REPO/releases" --jq '.[] | select(.draft | not) | .tag_name')
          if grep --quiet --line-regexp --fixed-strings -- "$TAG" <<<"$published"; then
            echo "$TAG is published already. Release a new version." >&2
            exit 1
          fi
      - name: Push the image
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${TAG#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          images=()
          for archive in "pinfold-$version"/*-image-*.tar; do
            arch=$(basename "${archive##*-}" .tar)
            docker load --input "$archive"
            docker tag "$IMAGE:$version" "$IMAGE:$version-$arch"
            docker push "$IMAGE:$version-$arch"
            images+=("$IMAGE:$version-$arch")
          done
          docker buildx imagetools create --tag "$IMAGE:$version" "${images[@]}"
      - name: Publish the files
        run: |
          version=${TAG#v}
          options=(--verify-tag --title "Pinfold $version")
          if [[ $version == *-* ]]; then options+=(--prerelease); fi
          changelog="$GITHUB_SERVER_URL/$GH_REPO/blob/$TAG/CHANGELOG.md"
          gh release create "$TAG" "pinfold-$version"/* "${options[@]}" \
            --notes "The image is $IMAGE:$version. Before you upgrade, read $changelog"
