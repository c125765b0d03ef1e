#!/usr/bin/env bash
# Lists how the exported API differs from that of a commit, and fails if a
# program written against that commit could break.
set -euo pipefail
cd "$(dirname "$0")/.."

base=${1:?usage: hack/apidiff.sh COMMIT}
module=$(go list -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

GOBIN=$work go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
mkdir "$work/base"
git archive "$base" | tar -x -C "$work/base"
(cd "$work/base" && "$work/apidiff" -m -w "$work/old" "$module")
"$work/apidiff" -m -w "$work/new" "$module"
"$work/apidiff" -m "$work/old" "$work/new" 2>"$work/log" | tee "$work/report" || { cat "$work/log" >&2; exit 1; }
! grep -q '^Incompatible changes' "$work/report"
