# Snapshots of one instant, of volumes that may be on several storages.
#
# Inputs: $storages, a script that calls the function $step on each storage, and
# $expected, the number of successes that make the group whole. To pause a VM:
# $vm, the volume IDs $disks that it must have, $max_pause in seconds, and
# $watchdog, the text of watchdog.sh.

# A directory there is a lock for the whole Proxmox cluster.
pause_lock=/etc/pve/priv/lock/kubepve-pause

# create_group answers for every item, and keeps all the snapshots or none.
# Reads: expected max_pause pause_lock vm watchdog. Sets: answers.
create_group() {
	if [ -z "$vm" ]; then
		answers=$(on_each_storage create_at_once)
	else
		lock_pauses
		answers=$({ while_paused 8>&1 >&7 | setsid /bin/sh -c "$watchdog" watchdog "$vm" "$max_pause" "$pause_lock"; } 7>&1)
	fi
	[ "$(printf '%s\n' "$answers" | grep -c '^ok ')" = "$expected" ] || on_each_storage drop_all
	printf '%s\n' "$answers"
}

# on_each_storage FUNCTION sets $step.
# Reads: storages.
on_each_storage() {
	step=$1
	eval "$storages"
}

# lock_pauses waits until no other run has a VM paused, on any host. The
# watchdog unlocks.
# Reads: pause_lock vm.
lock_pauses() {
	try mkdir "${pause_lock%/*}"
	for _ in $(seq 600); do
		try mkdir "$pause_lock" && return
		case $out in *"File exists"*) ;; *) fail needs-quiesce "VM $vm cannot be paused; has the Proxmox cluster a quorum? ($out)" ;; esac
		# This asks Proxmox to remove a lock that is two minutes old.
		try touch -c -d @0 "$pause_lock"
		sleep 0.5
	done
	fail needs-quiesce "other runs have been pausing VMs for five minutes"
}

# while_paused takes the snapshots, and tells the watchdog on descriptor 8 how
# far it has come. A VM that stands still already is left to whoever stopped it.
# Reads: vm.
while_paused() {
	check_vm
	run qm status "$vm"
	found=${out#status: } still=${out#status: }
	case $found in
	paused | stopped) ;;
	running)
		echo pausing >&8 || fail other "nothing would resume VM $vm, so it was not paused"
		try qm suspend "$vm" || fail needs-quiesce "VM $vm could not be paused ($out)"
		echo paused >&8
		still=paused
		;;
	*) fail needs-quiesce "VM $vm cannot be paused in the state $found" ;;
	esac
	on_each_storage create_at_once
	try qm status "$vm"
	# Only a watchdog that was killed has closed the pipe.
	echo taken >&8 || [ "$found" != running ] || qm resume "$vm" >&2
	[ "$out" = "status: $still" ] || fail needs-quiesce "VM $vm did not stand still until the snapshots were taken ($out)"
	ok
}

# check_vm fails unless the VM is on this host, has the disks, and may be paused.
# Proxmox allows a pause during a backup.
# Reads: disks vm.
check_vm() {
	try qm config "$vm" --current 1 || fail needs-quiesce "VM $vm cannot be paused on this host ($out)"
	for disk in $disks; do
		case $out$newline in
		*" $disk,"* | *" $disk$newline"*) ;;
		*) fail needs-quiesce "$disk has been detached from VM $vm" ;;
		esac
	done
	vm_lock=$(printf '%s\n' "$out" | sed -n 's/^lock: //p')
	[ "${vm_lock:-backup}" = backup ] || fail needs-quiesce "VM $vm is locked ($vm_lock), and cannot be paused"
}
