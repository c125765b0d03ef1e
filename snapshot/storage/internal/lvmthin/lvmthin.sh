# LVM-thin. Reads $group and $pool.
export LVM_SUPPRESS_FD_WARNINGS=1

# list reads the volume group into $table. It is one command, and so one
# consistent view.
# Reads: group. Sets: table.
list() {
	fields=lv_name,lv_uuid,lv_size,pool_lv,lv_attr,lv_autoactivation,lv_tags,lv_time
	fields=$fields,data_percent,metadata_percent,vg_mda_free,vg_mda_size
	run lvs --noheadings --separator '|' --units b --nosuffix --binary --config 'report/time_format="%s"' -o $fields "$group"
	table=$out
}

# in_table [OPTION...] PROGRAM runs awk over $table, and leaves the result in
# $out. Rows are indented, so the name is field 2.
# Reads: group pool table.
in_table() {
	run awk -F '^ +|[|]' -v OFS='|' -v pool="$pool" -v group="$group" "$@" <<-TABLE
		$table
	TABLE
}

# row NAME sets the lv_ variables, and fails if the pool has no such volume.
# Sets: lv_attr lv_autoactivation lv_size lv_tags lv_uuid.
row() {
	in_table -v name="$1" '$2 == name && $5 == pool { print $3, $4, $6, $7, $8 }'
	IFS='|' read -r lv_uuid lv_size lv_attr lv_autoactivation lv_tags <<-ROW
		$out
	ROW
	[ -n "$lv_uuid" ]
}

is_open() { case $1 in ?????-*) return 1 ;; esac }

# name_holder ATTRIBUTES sets $holder. LVM says whether a volume is open;
# the scan only puts a name to it.
# Reads: group open_files volume. Sets: holder.
name_holder() {
	holder=
	is_open "$1" || return 0
	# Without udev, a device has only its mapper name.
	[ -n "${open_files-}" ] || scan_open_files '/dev/[dm][ma][-p]*'
	find_holder '/dev/*' "/dev/$group/$volume"
	holder=${holder:-"a mount or another device on the host"}
}

# Reads: group holder pool volumes. Sets: lv_attr lv_size lv_uuid volume.
survey() {
	list
	in_table -v zone="$(date +%z)" -v OFS=' ' '
		$2 == pool && $6 ~ /^t/ && $10 != "" {
			printf "space %s %.0f %.2f true\n", $4, $4 * (100 - $10) / 100, $11
			# The volume group has metadata too, in an area that holds two copies.
			printf "group %.0f %s\n", $13 / 2, $12
		}
		$5 != pool { next }
		$2 ~ /_(snap|pre_restore)_[0-9_]+$/ { print "legacy", $2, $4, $9, zone }
		{
			for (n = split($8, tags, ","); n > 0; n--)
				if (tags[n] ~ /^kubepve\.v/) print "copy", $2, $4, tags[n], group "/" $2
		}'
	case $newline$out in
	*"${newline}space "*) printf '%s\n' "$out" ;;
	*) fail not-found "there is no active thin pool $group/$pool" ;;
	esac

	in_table -v wanted=" $volumes " '$5 == pool && index(wanted, " " $2 " ") { print $2, $3, $4, $6 }'
	while IFS='|' read -r volume lv_uuid lv_size lv_attr; do
		[ -n "$volume" ] || continue
		name_holder "$lv_attr"
		echo "volume $volume $lv_uuid $lv_size $holder"
	done <<-VOLUMES
		$out
	VOLUMES
	list_interrupted
	ok
}

# match_items adds to each line of $items the attributes and size of its volume,
# and whether its snapshot is absent, made by this request, or somebody else's.
# Reads: items table. Sets: matched table.
match_items() {
	list
	table=$table$newline$items
	in_table '
		/^ / { tags[$2] = "," $8; size[$2] = $4; if ($5 == pool) attr[$2] = $6; next }
		NF { print $0, attr[$2], size[$2], (tags[$3] == "" ? "absent" : tags[$3] == "," $4 ? "made" : "taken") }'
	matched=$out
}

# create_all feeds all snapshots to one lvm process, which scans the disks once.
# That process hides failures, so the result is read back, and what is missing
# is tried once more on its own, to learn why.
# Reads: group matched. Sets: item items must_be_closed object record size volume.
create_all() {
	match_items
	items='' commands=''
	while IFS='|' read -r item volume object record must_be_closed attr size snapshot; do
		if [ -z "$attr" ]; then
			refuse not-found "the storage has no such volume"
		elif [ "$snapshot" != absent ]; then
			refuse exists "$group/$object is there already"
		elif [ -n "$must_be_closed" ] && is_open "$attr"; then
			refuse in-use "it is open on the host"
		else
			items="$items$item|$volume|$object|$record|$must_be_closed$newline"
			commands="${commands}lvcreate -An -s -pr -ky -n $object --addtag $record $group/$volume$newline"
		fi
	done <<-ITEMS
		$matched
	ITEMS
	[ -n "$items" ] || return 0

	item=-1
	# One backup of the metadata does for all. Without a home, lvm keeps no
	# history of these commands.
	printf '%s\n' "${commands}vgcfgbackup $group" | HOME=/dev/null lvm >/dev/null 2>&1
	match_items
	while IFS='|' read -r item volume object record must_be_closed attr size snapshot; do
		if [ -n "$must_be_closed" ] && is_open "$attr"; then
			[ "$snapshot" != made ] || try lvremove -f "$group/$object"
			refuse in-use "it was opened while the snapshot was taken"
		elif [ "$snapshot" = made ]; then
			ok "$size" "$group/$object"
		else
			(run lvcreate -s -pr -ky -n "$object" --addtag "$record" "$group/$volume" && ok "$size" "$group/$object") </dev/null
		fi
	done <<-ITEMS
		$matched
	ITEMS
}

# Reads: group object.
delete() {
	try lvremove -f "$group/$object" || case $out in
	*"Failed to find logical volume"*) ;;
	*) give_up ;;
	esac
}

# LVM refuses a snapshot only once a write has found the pool full.
# Reads: group pool.
check_not_full() {
	in_table '$2 == pool && ($10 + 0 >= 100 || $11 + 0 >= 100)'
	[ -z "$out" ] || fail no-space "the thin pool $group/$pool is full; prune snapshots or extend it"
	# The undo copy's record must still fit after the swap.
	in_table '$2 == pool && $12 + 0 < 16384'
	[ -z "$out" ] || fail no-space "the metadata area of volume group $group is full; prune snapshots"
}

# copy_source SIZE AUTOACTIVATION TAGS makes $staged a writable copy of $source.
# Reads: group lv_size source staged. Sets: lv_autoactivation lv_size source_size.
copy_source() {
	row "$source" || no_source
	source_size=$lv_size
	if ! row "$staged"; then
		check_not_full
		options=
		for tag in $(echo "$3" | tr , ' '); do
			case $tag in kubepve.v*) ;; *) options="$options --addtag=$tag" ;; esac
		done
		# Without -kn it would be passed over whenever volumes are activated.
		# shellcheck disable=SC2086 # Tags hold neither spaces nor wildcards.
		run lvcreate -s -prw -kn -n "$staged" $options "$group/$source"
		lv_size=$source_size lv_autoactivation=1
	fi
	[ "$lv_size" -ge "$1" ] || run lvextend -L "$1b" "$group/$staged"
	[ "$lv_autoactivation" -le "$2" ] || run lvchange --setautoactivation n "$group/$staged"
}

# Reads: group lv_size lv_uuid staged volume wanted_size. Sets: present_identity present_size.
clone() {
	list
	! row "$volume" || fail exists "$group/$volume is there already"
	# An earlier attempt may have copied another snapshot.
	! row "$staged" || { unstage && list; }
	copy_source "$wanted_size" 0 ""
	run lvrename "$group" "$staged" "$volume"
	list
	row "$volume" || no_volume
	present_identity=$lv_uuid present_size=$lv_size
}

# Reads: identity lv_attr lv_autoactivation lv_size lv_tags lv_uuid staged undo volume. Sets: holder old_attr old_autoactivation old_tags position present_identity present_size.
look() {
	list
	position=foreign holder=
	row "$volume" && name_holder "$lv_attr"
	present_identity=$lv_uuid present_size=$lv_size
	old_attr=$lv_attr old_autoactivation=$lv_autoactivation old_tags=$lv_tags
	if [ -n "$lv_uuid" ] && [ "$lv_uuid" = "$identity" ]; then
		position=before
	elif row "$undo" && [ "$lv_uuid" = "$identity" ]; then
		old_attr=$lv_attr old_tags=$lv_tags position=between
		[ -z "$present_identity" ] || row "$staged" || position=after
	fi
}

# Reads: old_autoactivation old_tags present_size.
stage() { copy_source "$present_size" "$old_autoactivation" "$old_tags"; }

# LVM renames a volume that is open, and its holder would go on writing to the
# undo copy. Once it is renamed nobody new can find it, and deactivating it
# then proves that nobody has it.
# Reads: group position staged undo volume.
exchange() {
	[ "$position" = between ] || run lvrename "$group" "$volume" "$undo"
	run lvchange -an "$group/$undo"
	run lvrename "$group" "$staged" "$volume"
}

# Reads: group undo volume.
put_back() {
	run lvrename "$group" "$undo" "$volume"
	# Proxmox activates a volume before it uses it, so this may fail.
	try lvchange -ay -K "$group/$volume" || :
}

# Reads: group old_attr old_tags record undo.
seal() {
	set -- -ky --addtag "$record"
	case $old_attr in ?w*) set -- "$@" -pr ;; esac
	for tag in $(echo "$old_tags" | tr , ' '); do
		case $tag in "$record") ;; kubepve.v*) set -- "$@" --deltag "$tag" ;; esac
	done
	run lvchange "$@" "$group/$undo"
}

# Reads: group staged.
unstage() { ! row "$staged" || run lvremove -f "$group/$staged"; }

# If the pool's metadata cannot be read, all of the snapshot is.
# Reads: base lv_size source. Sets: base relative size.
list_extents() {
	list
	row "$source" || no_source
	size=$lv_size relative=true
	{ [ -n "$base" ] && row "$base"; } || base=$source relative=false
	if delta=$(compare_mappings); then
		printf '%s\n' "$delta"
		ok "$relative"
	else
		echo "extent 0 $size 0"
		ok false
	fi
}

# Reads: group.
thin_id() { run lvs --noheadings -o thin_id "$group/$1" && out=${out##* }; }

# reserve_metadata lets $metadata_device be read until this shell ends. A pool has one
# metadata snapshot for everybody. The file "reserved" is there while it is ours, so that
# the next run releases one that a killed run has left.
# Reads: group pool state_dir. Sets: mapper metadata_device reserved.
reserve_metadata() {
	mapper=$(echo "$group" | sed 's/-/--/g')-$(echo "$pool" | sed 's/-/--/g')
	reserved=$state_dir/$pool.reserved metadata_device=/dev/mapper/${mapper}_tmeta
	run mkdir -p "$state_dir"
	exec 8>>"$state_dir/$pool.lock"
	run flock -w 600 8
	[ ! -e "$reserved" ] || release_metadata
	run replace_file "$reserved" "$$"
	try dmsetup message "$mapper-tpool" 0 reserve_metadata_snap || {
		rm -f "$reserved"
		fail other "the pool's metadata snapshot could not be reserved; another program may have it ($out)"
	}
	trap release_metadata EXIT
	trap exit INT TERM
}

# Reads: base metadata_device relative source.
compare_mappings() {
	thin_id "$base" && left=$out && thin_id "$source" && right=$out
	reserve_metadata
	run thin_delta -m --snap1 "$left" --snap2 "$right" "$metadata_device"
	# Compared with itself, a snapshot is "same" wherever it has blocks.
	awk -F '"' -v relative="$relative" '
		{ split($1, word, /[<> ]+/); tag = word[2] }
		tag == "superblock" { for (i = 1; i < NF; i += 2) if ($i ~ /data_block_size=$/) block = $(i + 1) * 512; next }
		tag == "/superblock" { whole = 1; next }
		tag == "diff" || tag == "/diff" || tag == "same" && relative == "true" || !NF { next }
		tag !~ /^(same|different|left_only|right_only)$/ || $1 !~ /begin=$/ || $3 !~ /length=$/ { unknown = 1; next }
		{ printf "extent %.0f %.0f %.0f\n", $2 * block, $4 * block, (tag == "left_only" ? -1 : $2 * block) }
		END { exit unknown || !whole || !block }' <<-DELTA
			$out
		DELTA
}

# Reads: mapper reserved.
release_metadata() {
	dmsetup message "$mapper-tpool" 0 release_metadata_snap 2>/dev/null
	rm -f "$reserved"
}

# While it is open here, another reader that ends cannot deactivate it.
# Reads: group source. Sets: device direct.
open_source() {
	device=/dev/$group/$source direct=,direct
	run lvchange -ay -K "$group/$source"
	trap 'exec 6<&-; lvchange -an "$group/$source" 2>/dev/null' EXIT
	exec 6<"$device"
}

# Reads: group object pool staged volume wanted_size. Sets: device direct.
allocate() {
	drop_staged
	list
	! row "${object:-$volume}" || fail exists "$group/${object:-$volume} is there already"
	check_not_full
	check_zeroing 1048576
	device=/dev/$group/$staged direct=,direct
	run lvcreate -qq -V "${wanted_size}b" -T "$group/$pool" -n "$staged"
}

# Reads: group object record staged volume.
place() {
	run lvchange -an "$group/$staged"
	[ -z "$object" ] || run lvchange -pr -ky --addtag "$record" "$group/$staged"
	run lvrename "$group" "$staged" "${object:-$volume}"
}

drop_staged() { list && unstage; }

# check_zeroing BYTES fails if a write of that size could bring old data to light around it.
# Reads: group pool.
check_zeroing() {
	in_table '$2 == pool && $6 ~ /^.......z/'
	[ -z "$out" ] || return 0
	run lvs --noheadings --units b --nosuffix -o chunk_size "$group/$pool"
	[ $(($1 % out)) = 0 ] || fail unsupported "the pool does not zero its chunks of $((out)) bytes, so holes would show old data; run: lvchange -Zy $group/$pool"
}

# Reads: group lv_attr volume. Sets: device direct.
open_volume() {
	list
	row "$volume" || no_volume
	name_holder "$lv_attr"
	check_closed
	check_not_full
	check_zeroing 512
	device=/dev/$group/$volume direct=,direct
	case $lv_attr in ????a*) ;; *) run lvchange -ay -K "$group/$volume" ;; esac
}

# LVM can tell only of a volume that is active.
# Reads: volume.
allocated() {
	list
	in_table -v name="$volume" '$2 == name && $5 == pool { printf "%.0f", $4 * $10 / 100 }'
	ok "${out:-0}"
}

# Reads: group metadata_device. Sets: exclusive table.
start_measuring() {
	run lvs --noheadings --separator '|' -o lv_name,pool_lv,thin_id "$group"
	table=$out
	reserve_metadata
	run thin_ls -m --no-headers -o DEV,EXCLUSIVE_BYTES "$metadata_device"
	exclusive=$out
}

# Reads: exclusive objects volume. Sets: devices live object.
measure() {
	in_table -v name="$volume" '$2 == name && $3 == pool { print $4 }'
	live=$out devices=
	for object in $objects; do
		in_table -v name="$object" '$2 == name && $3 == pool { print $4 }'
		devices="$devices ${out:-gone}"
		printf '%s\n' "$exclusive" | awk -v id="$out" -v object="$object" 'NF == 2 && $1 "" == id { print "alone", object, $2 }'
	done
	own_blocks | report_together
}

# own_blocks lists the pool's blocks that each snapshot has and its volume has not.
# Without a volume, a snapshot is compared with itself, and all of it is "same".
# Reads: devices live metadata_device.
own_blocks() {
	for thin in $devices; do
		thin_delta -m --verbose --snap1 "${live:-$thin}" --snap2 "$thin" "$metadata_device" | awk -F '"' -v live="$live" '
			{ split($1, word, /[<> ]+/); tag = word[2] }
			tag == "superblock" { for (i = 1; i < NF; i += 2) if ($i ~ /data_block_size=$/) block = $(i + 1) * 512 }
			tag == "/superblock" { whole = 1 }
			tag != "range" { kind = tag; next }
			$(NF - 4) !~ / (right_)?data_begin=$/ || $(NF - 2) !~ /length=$/ { unknown = 1 }
			kind == "different" || kind == "right_only" || live == "" { printf "snapshot %.0f %.0f\n", $(NF - 3) * block, $(NF - 1) * block }
			END { exit unknown || !whole || !block }' || return
	done
	echo whole
}

# A snapshot whose name was cut short can look like a staged copy, but has a record.
# Of the copies, only one that is being written gets that before its final name.
list_staged() {
	list
	in_table -v OFS=' ' '
		$5 != pool || $2 !~ /^kubepve\./ || $8 ~ /kubepve\.v/ && $2 !~ /\.new\+write\+$/ { next }
		match($2, /\.new\+[a-z0-9-]+\+?$/) { print "staged", substr($2, 9, RSTART - 9), substr($2, RSTART + 5), $4, $9, group "/" $2 }'
	printf '%s\n' "$out"
}
