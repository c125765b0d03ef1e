# watchdog VM MAX_PAUSE LOCK resumes a VM that group.sh has paused, and removes
# the lock. It runs in a session of its own, so it outlives that script.
#
# It reads the lines "pausing", "paused" and "taken". Without the first, the VM
# was not paused by us and is left alone. After the first, the VM is resumed at
# "taken", at the end of the input, or MAX_PAUSE seconds after "paused".
#
# It answers as item -2, with the host's uptime before and after the pause.
trap '' INT TERM
vm=$1 max_pause=$2 lock=$3

# resume sets $complaint. It skips a lock only for a VM that is plainly paused:
# one that a migration has stopped must stay so.
# Reads: vm.
resume() {
	for _ in $(seq 30); do
		complaint=$(qm resume "$vm" 2>&1) && return
		case $(qm status "$vm" 2>/dev/null) in
		*paused) complaint=$(qm resume "$vm" --skiplock 1 2>&1) && return ;;
		*stopped) return ;;
		esac
		sleep 1
	done
	return 1
}

answer='ok -2 0 0'
if read -r first && [ "$first" = pausing ]; then
	read -r began _ </proc/uptime
	late=
	if read -r _; then timeout -s KILL "$max_pause" head -n 1 >/dev/null || late=yes; fi 2>/dev/null
	if ! resume; then
		answer="fail -2 still-paused run \"qm resume $vm\" on its host ($(printf '%s' "$complaint" | tr '\n' ' '))"
	elif [ -n "$late" ]; then
		answer="fail -2 needs-quiesce VM $vm was resumed after $max_pause s, before the snapshots were taken"
	else
		read -r ended _ </proc/uptime
		answer="ok -2 $began $ended"
	fi
fi
rmdir "$lock"
printf '%s\n' "$answer"
exec cat >/dev/null
