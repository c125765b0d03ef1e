#!/usr/bin/env bash
# Installs sets of programs from conda-forge, and links them in .tools/bin.
#   sandbox   what the sandbox and the demo run
#   tests     what only the tests and the linter need
#   backups   an S3 server, e2fsprogs and restic, for the tests and benchmarks of backups
#   sops      sops, for the tests of encrypted files
#   kopia     the stock kopia program; conda-forge has none, so it is built from its module
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${KUBEPVE_TOOLS:-$PWD/.tools}

install_packages() {
  if ! command -v micromamba >/dev/null; then
    echo "The tools come from conda-forge, through micromamba. Install it and run this again:" >&2
    echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$tools/$set" --override-channels --channel conda-forge "${packages[@]}" >&2
}

# Unlike "go install", this needs no list of the module's versions. Without its
# web pages and debug information, the program builds faster.
build_kopia() (
  export GOFLAGS='' GOWORK=off CGO_ENABLED=0
  output=$(cd "$tools" && pwd)/kopia/bin/kopia
  cd /
  go mod download "${packages[@]}"
  cd "$(go env GOMODCACHE)/${packages[0]}"
  go build -buildvcs=false -tags nohtmlui -gcflags=all=-dwarf=false -o "$output" \
    -ldflags="-s -w -X github.com/kopia/kopia/repo.BuildVersion=${packages[0]#*@}" .
)

mkdir -p "$tools/bin"
for set in "$@"; do
  case $set in
  sandbox)
    packages=(etcd=3.4.16 kubernetes-client=1.34.3 kubernetes-server=1.34.3 nss_wrapper=1.1.16 openssh=10.2p1)
    programs=(etcd etcdctl kube-apiserver kube-controller-manager kube-scheduler kubectl)
    ;;
  tests)
    packages=(golangci-lint=2.12.2 kubernetes-helm=4.2.0 kustomize=5.8.1 shellcheck=0.10.0 talosctl=1.12.6)
    programs=(golangci-lint helm kustomize shellcheck talosctl)
    ;;
  backups)
    packages=(e2fsprogs=1.46.2 restic=0.18.1 seaweedfs=4.18)
    programs=(debugfs e2fsck mke2fs restic weed)
    ;;
  sops)
    packages=(go-sops=3.13.1)
    programs=(sops)
    ;;
  kopia)
    packages=(github.com/kopia/kopia@v0.22.3)
    programs=(kopia)
    ;;
  *)
    echo "There is no set of tools called $set." >&2
    exit 1
    ;;
  esac

  if [[ "$(cat "$tools/$set/.packages" 2>/dev/null)" != "${packages[*]}" ]]; then
    echo "Installing ${packages[*]}" >&2
    rm -rf "${tools:?}/$set"
    if [[ $set == kopia ]]; then build_kopia; else install_packages; fi
    echo "${packages[*]}" >"$tools/$set/.packages"
  fi
  for program in "${programs[@]}"; do
    directory=bin
    [[ ! -e $tools/$set/sbin/$program ]] || directory=sbin
    ln -sfn "../$set/$directory/$program" "$tools/bin/$program"
  done
done
