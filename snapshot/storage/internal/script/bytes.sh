# The bytes of a snapshot, out of the storage and into it. Descriptor 4 comes from
# the client, and 5 goes to it. The type supplies these steps:
#
#   list_extents  prints "extent OFFSET LENGTH AT" for each part of $source that is
#                 to be read, where AT is its place in the file or device, or -1 for
#                 zeros; answers whether the rest is as in $base, and not zeros
#   open_source   sets $device, from which $source is read
#   allocate      makes $staged, of $wanted_size, and sets $device; fails if the
#                 volume exists and $object is empty
#   place         makes $staged the snapshot $object, or else the volume
#   drop_staged   removes what allocate made
#   open_volume   sets $device, for the volume itself; fails if that is open
#   allocated     answers how many of the volume's bytes take room, or 0
#
# A type with a stream of its own replaces send, write_all and read_back, and needs no device.

# $direct is ",direct" where dd is to bypass the host's cache.
device='' direct=''

# send answers each line "AT LENGTH" with those bytes.
send() {
	open_source
	send_ranges
	ok
}

# Sets: at length.
send_ranges() { while read -r at length <&4; do run send_range; done; }

# direct_if_aligned prints $direct, unless the range would be refused with it.
# Reads: at direct length.
direct_if_aligned() { [ $(((at | length) % 4096)) != 0 ] || echo "$direct"; }

# Reads: at device length.
send_range() { dd if="$device" bs=1M skip="$at" count="$length" iflag="skip_bytes,count_bytes,fullblock$(direct_if_aligned)" status=none >&5; }

# The new volume or snapshot appears whole or not at all.
receive() {
	enter
	check_no_swap
	trap '(drop_staged) >/dev/null' EXIT
	allocate
	write_all
	place
	ok
}

# patch writes into the volume itself, and then sends what that holds there.
patch() {
	enter
	check_epoch
	raise_epoch
	open_volume
	write_all
	read_back
	ok
}

read_back() { send_ranges; }

# Reads: id.
close_patch() {
	enter
	read_entry "$id"
	note finished
	ok
}

# write_all reads lines "OFFSET LENGTH", each with its bytes after it, up to "end".
# Reads: device. Sets: at length.
write_all() {
	while read -r at length <&4; do
		[ "$at" != end ] || { run sync "$device" && return; }
		run write_range
	done
	fail other "the bytes ended early"
}

# Reads: at device length.
write_range() { dd of="$device" bs=1M seek="$at" count="$length" iflag=count_bytes,fullblock oflag="seek_bytes$(direct_if_aligned)" conv=notrunc,nocreat status=none <&4; }
