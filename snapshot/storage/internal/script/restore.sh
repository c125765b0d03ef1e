# A restore, on any type of storage. The states in the ledger are:
#
#   prepared -> swapping -> swapped -> finished, or reversed
#       |           |
#       +-----------+-----> aborted
#
# The ledger cannot change in the same instant as the storage, so every command
# first looks at the storage. The type supplies these steps, each safe to repeat:
#
#   look        sets $holder, $present_identity, $present_size, and $position to
#               before, between or after the exchange, or to foreign
#   stage       readies the new contents beside the volume; sets $source_size
#   check_room  fails if the exchange needs room that stage has not taken
#   keep        saves the old contents, if the exchange itself does not
#   rescue      saves what a volume holds that was found in position between
#   exchange    moves from before or between to after
#   put_back    moves from between to before
#   seal        makes the old contents a listed undo copy
#   unstage     removes what stage and keep left, in position before or foreign

check_room() { :; }
keep() { :; }
rescue() { :; }

# Reads: epoch id seen_epoch seen_identity state. Sets: identity.
check_epoch() {
	read_entry "$id"
	[ "$state" != finished ] || fail finished "restore $id can be taken back only by restoring its undo copy"
	[ "$seen_epoch" -le "$epoch" ] || fail taken-over "this run has epoch $epoch, and the host has seen $seen_epoch"
	[ "$seen_identity" = - ] || identity=$seen_identity
}

# raise_epoch shuts out every earlier run.
# Reads: epoch seen_epoch state.
raise_epoch() {
	if [ "$state" = new ]; then
		note prepared
	elif [ "$seen_epoch" -lt "$epoch" ]; then
		note "$state"
	fi
}

# resume leaves $state swapped, or else has looked at a volume that is ours.
# Reads: id identity position present_identity state.
resume() {
	check_epoch
	case $state in aborted | reversed) fail aborted "restore $id is closed; start a new one" ;; esac
	raise_epoch
	[ "$state" != swapped ] || return 0
	check_no_swap
	look
	case $position in
	after) finish ;;
	foreign)
		[ -n "$present_identity" ] || no_volume
		fail changed "its identity is $present_identity, and was $identity when the restore began"
		;;
	esac
}

# Reads: others. Sets: others.
finish() {
	seal
	# Restores that were prepared and abandoned are void now. On a storage that
	# swaps in place, the volume's identity would not tell them.
	run sed 's/ prepared / aborted /' <<-LEDGER
		$others
	LEDGER
	others=${out:+$out$newline}
	note swapped
}

# Reads: position state.
prepare() {
	enter
	resume
	[ "$state" = swapped ] || [ "$position" = between ] || { stage; check_room; }
	ok "$state"
}

swap() {
	enter
	swap_locked
}

# Reads: position present_size source_size state. Sets: size.
swap_locked() {
	resume
	if [ "$state" != swapped ]; then
		if [ "$position" = before ]; then
			check_closed
			stage
			keep
			size=$(larger "$present_size" "$source_size")
			note swapping
		else
			rescue
		fi
		exchange_or_put_back
		finish
	fi
	ok "$size" "$source_size"
}

# A failed exchange should not leave the volume away until somebody comes. If
# putting it back fails too, the ledger still says "swapping".
# Reads: position.
exchange_or_put_back() {
	failure=$(exchange) && return
	(look; [ "$position" = after ] || leave_swap) >/dev/null
	printf '%s\n' "$failure"
	exit 1
}

# Reads: position state.
leave_swap() {
	[ "$position" != between ] || put_back
	[ "$state" != swapping ] || note prepared
}

# close_restore makes a swap final.
# Reads: id seen_epoch seen_identity state. Sets: epoch identity.
close_restore() {
	enter
	read_entry "$id"
	if [ "$state" = swapped ]; then
		epoch=$seen_epoch identity=$seen_identity
		note finished
	fi
	ok
}

# recall answers with the state and the epoch of restore $id. A swap that a
# later one has followed is final too.
# Reads: id ledger seen_epoch state. Sets: state.
recall() {
	load_ledger
	read_entry "$id"
	case $state:${ledger#*" $id "} in
	swapped:*"$newline"*" swapped "* | swapped:*"$newline"*" finished "*) state=finished ;;
	esac
	ok "$state" "$seen_epoch"
}

# Reads: state.
abort() {
	enter
	halt
	if [ "$state" = aborted ]; then ok; else reverse; fi
}

# discard halts the restore and its way back, and swaps neither way.
# Reads: state.
discard() {
	enter
	halt
	[ "$state" = aborted ] || { look; turn_back; halt; }
	ok
}

# halt leaves $state aborted, unless the swap has happened.
# Reads: position state.
halt() {
	check_epoch
	case $state in
	swapped | reversed) ;;
	aborted) look; unstage ;;
	*)
		look
		if [ "$position" = after ]; then
			finish
		else
			[ "$position" != between ] || rescue
			leave_swap
			# This comes first because it frees room for the ledger.
			unstage
			note aborted
		fi
		;;
	esac
	raise_epoch
}

# reverse undoes a finished swap with a second restore, from the undo copy. The
# volume may have been written to since, and that is kept too.
# Reads: state.
reverse() {
	look
	if [ "$state" = swapped ]; then
		# Until the way back is ready, the way forward stays open.
		stage_reverse
		check_closed
		note reversed
	fi
	turn_back
	swap_locked
}

# Reads: state.
prepare_abort() {
	enter
	check_epoch
	raise_epoch
	if [ "$state" = swapped ]; then
		look
		stage_reverse
	fi
	ok
}

# Reads: present_identity.
stage_reverse() {
	[ -n "$present_identity" ] || no_volume
	check_no_swap
	(turn_back; look; stage; check_room) || exit
}

# Reads: present_identity reverse_id reverse_record reverse_staged reverse_undo undo. Sets: id identity record source staged undo.
turn_back() {
	source=$undo identity=$present_identity
	id=$reverse_id undo=$reverse_undo staged=$reverse_staged record=$reverse_record
}
