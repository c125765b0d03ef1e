#!/usr/bin/env bash
# Builds the release in dist/: an archive for each platform, checksums and a krew manifest.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --match 'v*' 2>/dev/null || echo "v0.0.0-g$(git rev-parse --short HEAD)")}
platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64}
url=${RELEASE_URL:-https://github.com/kubepve/kubepve/releases/download/$version}

sha256() { if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

rm -rf dist
mkdir dist
cat >dist/pve.yaml <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: pve
spec:
  version: $version
  homepage: https://github.com/kubepve/kubepve
  shortDescription: Run Kubernetes on Proxmox VE and restore volumes
  description: |
    Creates, scales and upgrades Talos clusters on Proxmox VE from one file.
    On any cluster with the Proxmox CSI driver it snapshots and restores
    volumes, and follows each claim to its disk.
  platforms:
EOF

for platform in $platforms; do
  os=${platform%/*} arch=${platform#*/}
  echo "Building $platform" >&2
  stage=dist/${os}_$arch
  mkdir "$stage"
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -o "$stage/" \
    -ldflags "-s -w -X github.com/kubepve/kubepve/cmd/kubectl-pve/internal/cli.version=$version" ./cmd/...
  cp LICENSE README.md "$stage"
  suffix=.exe
  if [[ $os != windows ]]; then
    suffix=
    cp hack/kubectl_complete-pve "$stage"
  fi
  archive=kubepve_${version}_${os}_$arch.tar.gz
  (cd "$stage" && tar -czf "../$archive" -- *)
  rm -r "$stage"
  cat >>dist/pve.yaml <<EOF
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: $url/$archive
      sha256: $(sha256 "dist/$archive" | cut -d ' ' -f 1)
      bin: kubectl-pve$suffix
EOF
done
(cd dist && sha256 -- *.tar.gz >checksums.txt)
