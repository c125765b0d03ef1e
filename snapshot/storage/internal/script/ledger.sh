# The ledger is a volume's memory of its restores, one line each:
#
#   VERSION ID EPOCH STATE IDENTITY SIZE SNAPSHOT_SIZE
#
# Lines are never removed, because a run that was taken over may wake at any
# time. Unless a storage type says otherwise, the ledger and the lock are files
# in $state_dir/$volume.

# Reads: state_dir volume. Sets: lock.
lock_file() {
	[ -d "$state_dir/$volume" ] || run mkdir -p "$state_dir/$volume"
	lock=$state_dir/$volume/lock
}

# Reads: state_dir volume. Sets: ledger.
load_ledger() {
	ledger=
	[ -e "$state_dir/$volume/ledger" ] || return 0
	run cat "$state_dir/$volume/ledger"
	ledger=$out
}

# Reads: ledger state_dir volume.
store_ledger() { run replace_file "$state_dir/$volume/ledger" "$ledger"; }

# replace_file PATH TEXT is atomic, and durable when it returns.
replace_file() {
	printf '%s\n' "$2" >"$1.new" && sync "$1.new" && mv -f "$1.new" "$1" && sync "${1%/*}"
}

# Reads: state_dir.
list_interrupted() {
	[ -d "$state_dir" ] || return 0
	run find "$state_dir" -name ledger -exec awk -v skip="${#state_dir}" '$1 == 1 && $4 == "swapping" {
		print "interrupted", substr(FILENAME, skip + 2, length(FILENAME) - skip - 8), $2
	}' {} +
	printf '%s\n' "$out"
}

# enter takes the volume's lock until this shell ends, and reads the ledger.
# Reads: lock.
enter() {
	lock_file
	exec 9>>"$lock"
	try flock -w 3600 9 || fail other "could not lock $lock, which another command may have held for an hour ($out)"
	load_ledger
	read_entry ""
}

# read_entry ID sets $state and the rest from that restore's line, $others to
# the other lines, and $swapping to another restore that is in mid-swap.
# Reads: ledger. Sets: others seen_epoch seen_identity size source_size state swapping.
read_entry() {
	state=new seen_epoch=0 seen_identity=- size=0 source_size=0 others='' swapping=''
	while read -r version entry e s i n m; do
		[ -n "$version" ] || continue
		[ "$version" = 1 ] || fail newer "its restore ledger has version $version"
		[ -n "$m" ] || fail other "its restore ledger is damaged at restore $entry"
		if [ "$entry" = "$1" ]; then
			seen_epoch=$e state=$s seen_identity=$i size=$n source_size=$m
		else
			others="${others}1 $entry $e $s $i $n $m$newline"
			[ "$s" != swapping ] || swapping=$entry
		fi
	done <<-LEDGER
		$ledger
	LEDGER
}

# note STATE records how far this restore has come.
# Reads: epoch id identity others size source_size. Sets: ledger seen_epoch state.
note() {
	state=$1 seen_epoch=$epoch
	ledger="${others}1 $id $epoch $state ${identity:--} $size $source_size"
	store_ledger
}

# Reads: swapping.
check_no_swap() {
	[ -z "$swapping" ] || fail interrupted "finish or abort restore $swapping first"
}
