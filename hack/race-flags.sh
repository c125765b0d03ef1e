#!/usr/bin/env bash
# Prints the GOFLAGS for the race detector. It watches this module's code in
# full. Watching every dependency too would double the time to build and test.
set -euo pipefail

# Of several patterns that match a package, the last counts.
flags() {
  local compiler=$1
  shift
  printf "'-gcflags=%s=-dwarf=false $compiler' " "$@"
}

# Without intrinsics, atomic operations still reach the detector. It would
# otherwise miss the order that they impose, and report races that are none.
unwatched='-race=false -d=ssa/intrinsics/off'

printf -- '-race '
flags "$unwatched -l" all
# Much generated code that hardly runs.
flags "$unwatched -l -N" k8s.io/client-go/{applyconfigurations,informers,kubernetes,listers}/...
flags '' std github.com/kubepve/...
flags "$unwatched" compress/... encoding/... fmt math/big reflect regexp/... strconv text/... unicode/...
# The arithmetic of TLS and RSA needs its intrinsics.
flags -race=false crypto/internal/fips140/{bigmod,edwards25519/...,mlkem,nistec/...}
