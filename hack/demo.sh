#!/usr/bin/env bash
# Brings a cluster up in the sandbox, spoils a volume and restores it. Then it
# loses the cluster and the storage, and recovers the volume from a backup.
# "make demo" builds what this needs. STORAGE=lvmthin uses real LVM.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
PATH=$root/bin:${KUBEPVE_TOOLS:-$root/.tools}/bin:$PATH
storage=${STORAGE:-dir}

bold='' faint='' green='' plain=''
if [[ -t 1 && -z ${NO_COLOR:-} ]]; then
	bold=$'\e[1m' faint=$'\e[2m' green=$'\e[32m' plain=$'\e[0m'
fi

step=0
say() { printf '\n%s%d. %s%s %s(%d s)%s\n' "$bold" $((++step)) "$1" "$plain" "$faint" "$SECONDS" "$plain"; }
run() {
	printf '%s$ %s%s\n' "$green" "$1" "$plain"
	eval "$1"
}
fail() {
	echo "demo: $1" >&2
	exit 1
}

work=$(mktemp -d)
server=''
cleanup() {
	if [[ -n $server ]] && kill "$server" 2>/dev/null; then
		wait "$server" || true
	fi
	rm -rf "$work"
}
trap cleanup EXIT
trap 'exit 130' INT TERM
cd "$work"
export XDG_CACHE_HOME=$work/cache

say "Start three simulated Proxmox hosts, with $storage storage"
run "sandbox serve --dir . --storage $storage 2>sandbox.log &"
server=$!
until [[ -f env ]]; do
	kill -0 "$server" 2>/dev/null || fail "the sandbox did not start: $(cat sandbox.log)"
	sleep 0.1
done
run '. ./env'
run 'cat cluster.yaml'

say 'See what it would take'
run 'kubectl pve plan -f cluster.yaml'

say 'Bring the cluster up'
# Its standard output is the plan again.
run 'kubectl pve apply -f cluster.yaml --yes >/dev/null'
# shellcheck disable=SC2016 # run expands it
run 'kubectl pve kubeconfig -f cluster.yaml >"$KUBECONFIG"'
run 'kubectl pve status -f cluster.yaml'
run 'kubectl pve plan -f cluster.yaml --exit-code'

say 'Run a database, and give it something to lose'
cat >database.yaml <<'YAML'
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: db
          image: postgres:17
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
YAML
ledger='Ledger of 4 MiB: every order since 2019'
{
	echo "$ledger"
	head -c $((4 * 1024 * 1024 - ${#ledger} - 1)) /dev/urandom
} >ledger
peek="sandbox read --dir . --bytes $((${#ledger} + 1)) default/data-db-0"
compare='sandbox read --dir . --bytes 4194304 default/data-db-0 | cmp - ledger'
run 'kubectl apply -f database.yaml'
run 'kubectl rollout status statefulset/db --timeout 2m'
run 'sandbox write --dir . default/data-db-0 <ledger'
run "$peek"
run 'kubectl pve volumes'

say 'Take a snapshot'
# A copy of an open file is no snapshot, so on a directory the pod must pause.
flags=''
if [[ $storage == dir ]]; then
	flags=' --quiesce --yes'
	# The pool is this machine's own disk, which may be fuller than a pool should be.
	if df -Pk . | awk 'NR == 2 { exit !($4 < $2 * 0.12) }'; then
		flags+=' --min-free 0'
	fi
fi
run "kubectl pve snapshot create data-db-0 --name before-upgrade$flags"
run 'kubectl pve snapshot list'

say 'Spoil the volume'
run "echo 'DROP TABLE orders; -- and no way back?!' | sandbox write --dir . default/data-db-0"
run "$peek"
if eval "$compare" >/dev/null 2>&1; then
	fail 'the volume was not spoilt'
fi

say 'Get it back'
run 'kubectl pve restore data-db-0 --snapshot before-upgrade --yes'
run "$peek"
run "$compare && echo 'all 4 MiB match'" || fail 'the restored volume differs'

say 'Back it up'
run 'export KUBEPVE_REPOSITORY=backups KUBEPVE_REPOSITORY_PASSWORD=only-for-this-demo'
run 'kubectl pve backup init'
run "kubectl pve backup create -A$flags"

say 'Lose the cluster, and every disk'
run 'kubectl pve destroy -f cluster.yaml --yes'
run 'sandbox wipe --dir .'

say 'Build it again, and recover'
run 'kubectl pve apply -f cluster.yaml --yes >/dev/null 2>&1'
# shellcheck disable=SC2016 # run expands it
run 'kubectl pve kubeconfig -f cluster.yaml >"$KUBECONFIG"'
run 'kubectl pve recover -A --yes'
run 'kubectl apply -f database.yaml'
run 'kubectl rollout status statefulset/db --timeout 2m'
run "$compare && echo 'all 4 MiB match'" || fail 'the recovered volume differs'

printf '\n%sA cluster from one file, and a volume back byte for byte, twice, in %d s.%s\n' "$bold" "$SECONDS" "$plain"
echo 'Kubernetes, SSH and the storage were real; Proxmox and Talos were simulated. See docs/sandbox.md.'
