#!/usr/bin/env bash
# Installs sets of programs from conda-forge, and links them in .tools/bin.
#   sandbox   what the sandbox and the demo run
#   tests     what only the tests and the linter need
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${KUBEPVE_TOOLS:-$PWD/.tools}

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
  *)
    echo "There is no set of tools called $set." >&2
    exit 1
    ;;
  esac

  if [[ "$(cat "$tools/$set/.packages" 2>/dev/null)" != "${packages[*]}" ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "The tools come from conda-forge, through micromamba. Install it and run this again:" >&2
      echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
      exit 1
    fi
    echo "Installing ${packages[*]}" >&2
    rm -rf "${tools:?}/$set"
    micromamba create --quiet --yes --prefix "$tools/$set" --override-channels --channel conda-forge "${packages[@]}" >&2
    echo "${packages[*]}" >"$tools/$set/.packages"
  fi
  for program in "${programs[@]}"; do
    ln -sfn "../$set/bin/$program" "$tools/bin/$program"
  done
done
