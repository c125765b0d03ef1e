# Files in a directory. Reads $path.
#
# A copy is the file $state_dir/OBJECT.img. It is listed once OBJECT.record,
# which holds its size and record, stands beside it.

# Proxmox looks only into directories that are named by a VM ID. Staying under
# images keeps the copies on the file system of the volumes.
# Reads: path. Sets: images state_dir.
setup() {
	try readlink -e "$path/images" || fail not-found "there is no directory $path/images; is the storage mounted?"
	images=$out state_dir=$out/kubepve
}

identity_of() {
	out=
	[ ! -f "$1" ] || [ -L "$1" ] || run stat -c '%i-%.9W' "$1"
}

# size_of FILE leaves in $out the size that a guest sees. The format comes from
# the volume's name and never from the contents, which a guest controls.
# Reads: volume. Sets: depends_on_other_files.
size_of() {
	case $volume in
	*.raw) run stat -c %s "$1" ;;
	*)
		run qemu-img info -U -f qcow2 "$1"
		case $out in *"${newline}backing file:"* | *" data file:"*) depends_on_other_files=yes ;; esac
		out=${out#*virtual size: *\(}
		out=${out%% bytes*}
		;;
	esac
}

# Reads: depends_on_other_files.
check_self_contained() {
	[ -z "${depends_on_other_files-}" ] ||
		fail unsupported "the image has a backing or data file, so a copy of it would not hold its contents"
}

# name_holder needs a scan of the open files. It sees only this host: Proxmox's
# QEMU takes no file lock that would show it on another.
# Reads: images volume. Sets: holder.
name_holder() {
	find_holder "*/${volume##*/}" "$images/$volume"
	for loop in /sys/block/loop*/loop; do
		read -r backing 2>/dev/null <"$loop/backing_file" || continue
		[ ! "$backing" -ef "$images/$volume" ] || holder="the loop device ${loop%/loop}"
	done
}

# Reads: images volume. Sets: holder present_identity present_size.
examine() {
	identity_of "$images/$volume"
	present_identity=$out present_size=0 holder=
	[ -n "$present_identity" ] || return 0
	size_of "$images/$volume"
	present_size=$out
	name_holder
}

scan() { scan_open_files '*/vm-[0-9]*'; }

# Reads: images.
can_reflink() (
	probe=$(mktemp "$images/.kubepve.XXXXXX") || exit
	echo probe >"$probe" && cp --reflink=always "$probe" "$probe.copy"
	status=$?
	rm -f "$probe" "$probe.copy"
	exit $status
) 2>/dev/null

# Reads: images. Sets: free total.
free_space() {
	run stat -f -c '%S %b %a' "$images"
	# shellcheck disable=SC2086 # Three numbers.
	set -- $out
	total=$(($1 * $2)) free=$(($1 * $3))
}

# Reads: free holder present_identity present_size state_dir total volumes. Sets: object record size volume.
survey() {
	free_space
	instant=false
	! can_reflink || instant=true
	echo "space $total $free 0 $instant"
	scan
	for volume in $volumes; do
		examine
		[ -z "$present_identity" ] || echo "volume $volume $present_identity $present_size $holder"
	done
	for file in "$state_dir"/*/*/*.record; do
		object=${file%.record}
		[ -f "$object.img" ] || continue
		size='' record=''
		read -r size record <"$file"
		case $size in '' | *[!0-9]*) size=0 ;; esac
		printf 'copy %s %s %s %s\n' "${object#"$state_dir"/}" "$size" "${record:-damaged}" "$object.img"
	done
	list_interrupted
	ok
}

# Copies are made under this name, so a crash leaves one at most.
# Reads: state_dir volume. Sets: partial.
partial() { partial=$state_dir/$volume/partial; }

# Reads: partial.
reflink() {
	partial
	run rm -f "$partial"
	try cp --reflink=always --preserve=mode,ownership "$1" "$partial" || { rm -f "$partial" && return 1; }
}

# Reads: free partial.
copy_blocks() {
	run stat -c '%b * %B' "$1"
	# shellcheck disable=SC2004 # It is an expression.
	needed=$(($out))
	free_space
	[ "$needed" -lt "$free" ] || fail no-space "a copy takes $((needed >> 20)) MiB, and $((free >> 20)) MiB are free"
	try cp --sparse=always --preserve=mode,ownership "$1" "$partial" || { rm -f "$partial"; give_up; }
}

# move FROM TO makes the file durable first, and then its new name.
move() {
	run sync "$1"
	run mv -f -T "$1" "$2"
	run sync "${2%/*}"
}

# Reads: images must_be_closed object partial present_identity present_size record state_dir volume.
create() {
	scan
	examine
	[ -n "$present_identity" ] || no_volume
	check_self_contained
	[ ! -e "$state_dir/$object.img" ] || fail exists "$state_dir/$object.img is there already"
	[ -z "$must_be_closed" ] || check_closed
	reflink "$images/$volume" || copy_closed_volume
	run replace_file "$state_dir/$object.record" "$present_size $record"
	move "$partial" "$state_dir/$object.img"
	ok "$present_size" "$state_dir/$object.img"
}

# A slow copy is of one moment only if nothing wrote to the file meanwhile.
# Reads: holder images partial volume.
copy_closed_volume() {
	[ -z "$holder" ] || fail needs-quiesce "it is held by $holder, and this file system has no reflinks"
	run stat -c '%i %s %y %z' "$images/$volume"
	unchanged=$out
	copy_blocks "$images/$volume"
	scan
	name_holder
	run stat -c '%i %s %y %z' "$images/$volume"
	[ -n "$holder" ] || [ "$out" != "$unchanged" ] || return 0
	rm -f "$partial"
	fail needs-quiesce "it was used while it was copied"
}

# Reads: object state_dir.
delete() {
	run rm -f "$state_dir/$object.img"
	run rm -f "$state_dir/$object.record"
}

# copy_source SIZE makes $staged a copy of $source.
# Reads: partial source staged state_dir volume. Sets: source_size.
copy_source() {
	[ -f "$state_dir/$source.img" ] || no_source
	size_of "$state_dir/$source.img"
	source_size=$out
	check_self_contained
	if [ ! -f "$state_dir/$staged" ]; then
		reflink "$state_dir/$source.img" || copy_blocks "$state_dir/$source.img"
		move "$partial" "$state_dir/$staged"
	fi
	size_of "$state_dir/$staged"
	[ "$out" -lt "$1" ] || return 0
	case $volume in
	*.raw) run truncate -s "$1" "$state_dir/$staged" ;;
	*) run qemu-img resize -f qcow2 "$state_dir/$staged" "$1" ;;
	esac
	run sync "$state_dir/$staged"
}

# Reads: images source staged state_dir volume wanted_size.
clone() {
	of=${source%/*}
	[ "${of##*.}" = "${volume##*.}" ] || fail unsupported "its name must end in .${of##*.}, the format of the snapshot"
	run rm -f "$state_dir/$staged"
	[ ! -e "$images/$volume" ] || fail exists "$images/$volume is there already"
	copy_source "$wanted_size"
	run mkdir -p -m 755 "$images/${volume%/*}"
	# Unlike a rename, a link never replaces a file.
	run ln -T "$state_dir/$staged" "$images/$volume"
	run sync "$images/${volume%/*}"
	run rm -f "$state_dir/$staged"
	scan
	examine
}

# Reads: identity present_identity staged state_dir undo. Sets: position.
look() {
	scan
	examine
	identity_of "$state_dir/$undo.img"
	if [ -z "$present_identity" ]; then
		position=foreign
	elif [ "$present_identity" = "$identity" ]; then
		position=before
	elif [ -n "$out" ] && [ "$out" = "$identity" ] && [ ! -e "$state_dir/$staged" ]; then
		position=after
	else
		position=foreign
	fi
}

# Reads: present_size.
stage() { copy_source "$present_size"; }

# Reads: images state_dir undo volume.
keep() {
	[ "$images/$volume" -ef "$state_dir/$undo.img" ] || run ln -T "$images/$volume" "$state_dir/$undo.img"
	run sync "$state_dir/$volume"
}

# Reads: images staged state_dir volume.
exchange() {
	# Staging may have taken long.
	scan
	name_holder
	check_closed
	move "$state_dir/$staged" "$images/$volume"
}

# Reads: images record state_dir undo volume.
seal() {
	run sync "$images/${volume%/*}"
	size_of "$state_dir/$undo.img"
	run replace_file "$state_dir/$undo.record" "$out $record"
}

# Reads: images partial staged state_dir undo volume.
unstage() {
	partial
	run rm -f "$state_dir/$staged" "$partial"
	# The undo copy goes only while it is a second name of the volume.
	[ ! "$images/$volume" -ef "$state_dir/$undo.img" ] || run rm -f "$state_dir/$undo.img"
}

# Reads: device volume.
list_extents() {
	open_source
	size_of "$device"
	check_self_contained
	run qemu-img map -U -f "${volume##*.}" --output=json "$device"
	run awk -F '[ ,:{}\\[\\]"]+' '
		{ split("", field); for (i = 2; i < NF; i += 2) field[$i] = $(i + 1) }
		field["data"] != "true" || field["zero"] == "true" { next }
		!("offset" in field) { print "it has compressed or encrypted clusters, which cannot be read in place" >"/dev/stderr"; exit 1 }
		{ print "extent", field["start"], field["length"], field["offset"] }' <<-MAP
			$out
		MAP
	printf '%s\n' "$out"
	ok false
}

# Reads: source state_dir. Sets: device direct.
open_source() {
	device=$state_dir/$source.img direct=
	[ -f "$device" ] || no_source
}

# Reads: images object staged state_dir volume wanted_size. Sets: destination device direct.
allocate() {
	destination=$images/$volume
	[ -z "$object" ] || destination=$state_dir/$object.img
	[ ! -e "$destination" ] || fail exists "$destination is there already"
	drop_staged
	device=$state_dir/$staged direct=
	run truncate -s "$wanted_size" "$device"
}

# Reads: destination device object partial record state_dir volume wanted_size.
place() {
	if [ "${volume##*.}" = qcow2 ]; then
		run qemu-img convert -f raw -O qcow2 "$device" "$partial"
		move "$partial" "$device"
	fi
	[ -z "$object" ] || run replace_file "$state_dir/$object.record" "$wanted_size $record"
	run mkdir -p -m 755 "${destination%/*}"
	run ln -T "$device" "$destination"
	run sync "${destination%/*}"
}

# Reads: partial staged state_dir.
drop_staged() {
	partial
	run rm -f "$state_dir/$staged" "$partial"
}

# Sets: shares_blocks.
start_measuring() {
	shares_blocks=
	! can_reflink || shares_blocks=yes
}

# Reads: objects state_dir. Sets: object.
measure() {
	for object in $objects; do
		{ file_extents snapshot "$state_dir/$object.img" && echo whole; } |
			awk -v object="$object" '$1 == "whole" { printf "alone %s %.0f\n", object, sum } $4 != "shared" { sum += $3 }'
	done
	all_extents | report_together
}

# Reads: images objects shares_blocks state_dir volume. Sets: object.
all_extents() {
	for object in $objects; do file_extents snapshot "$state_dir/$object.img" || return; done
	[ -z "$shares_blocks" ] || [ ! -e "$images/$volume" ] || file_extents volume "$images/$volume" || return
	echo whole
}

# file_extents KIND FILE prints "KIND START LENGTH [shared]" for each extent. Where files
# share no blocks, it lays them end to end. It fails for a file that has a second name.
# Reads: place shares_blocks. Sets: place.
file_extents() {
	facts=$(stat -c '%h %b %B' "$2") || return
	# shellcheck disable=SC2086 # Three numbers.
	set -- "$1" "$2" $facts
	[ "$3" = 1 ] || return
	if [ -z "$shares_blocks" ]; then
		echo "$1 ${place:=0} $(($4 * $5))"
		place=$((place + $4 * $5))
	else
		filefrag -v -b512 "$2" | awk -v kind="$1" '
			/ extents? found$/ { whole = 1 }
			!/^ *[0-9]+: +[0-9]+\.\./ { next }
			/delalloc/ && kind == "volume" { next }
			/unknown_loc|encoded|inline/ { unknown = 1 }
			{ gsub(/[:.]/, " "); printf "%s %.0f %.0f %s\n", kind, $4 * 512, $6 * 512, (/shared/ ? "shared" : "") }
			END { exit unknown || !whole }'
	fi
}

# Reads: state_dir. Sets: object.
list_staged() {
	for file in "$state_dir"/*/*/new+* "$state_dir"/*/*/partial; do
		try stat -c '%s %Y' "$file" || continue
		object=${file#"$state_dir"/} purpose=${file##*/}
		printf 'staged %s %s %s %s\n' "${object%/*}" "${purpose#new+}" "$out" "$file"
	done
}

# Reads: images present_identity volume. Sets: device direct.
open_volume() {
	[ "${volume##*.}" = raw ] || fail unsupported "only a raw file can be written in place"
	scan
	examine
	[ -n "$present_identity" ] || no_volume
	check_closed
	device=$images/$volume direct=
}

# Reads: images volume.
allocated() {
	run stat -c '%b * %B' "$images/$volume"
	# shellcheck disable=SC2004 # It is an expression.
	ok $(($out))
}
