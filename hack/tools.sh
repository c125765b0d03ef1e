#!/usr/bin/env bash
# Installs the programs that the tests and the sandbox run, in .tools/bin.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(
  etcd=3.4.16
  golangci-lint=2.12.2
  kubernetes-client=1.34.3
  kubernetes-helm=4.2.0
  kubernetes-server=1.34.3
  kustomize=5.8.1
  talosctl=1.12.6
)
programs=(etcd etcdctl golangci-lint helm kube-apiserver kube-controller-manager kube-scheduler kubectl kustomize talosctl)

mkdir -p .tools/bin
if [[ "$(cat .tools/env/.packages 2>/dev/null)" != "${packages[*]}" ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "The test tools come from conda-forge, through micromamba. Install it and run this again:" >&2
    echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 1
  fi
  echo "Installing ${packages[*]}" >&2
  rm -rf .tools/env
  micromamba create --quiet --yes --prefix "$PWD/.tools/env" --override-channels --channel conda-forge "${packages[@]}" >&2
  echo "${packages[*]}" >.tools/env/.packages
fi
for program in "${programs[@]}"; do
  ln -sfn "../env/bin/$program" ".tools/bin/$program"
done
