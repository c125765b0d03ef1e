# ZFS. Reads $parent and $why_not_replicated.
#
# A volume's snapshots are on its own dataset and on its retired ones, which are
# named kubepve-old:VOLUME:RESTORE. A snapshot that was written has a retired dataset
# to itself. Volumes are zvols, but a file system with a refquota, as Proxmox makes
# for containers, is handled alike.

# list reads the datasets and snapshots into $table, oldest first:
#
#   1 name  2 owner  3 snapshot  4 guid  5 size  6 origin  7 deleted
#   8 reservation  9 type  10 record  11 transaction  12 sealed
#
# A snapshot is "deleted" when it stays only for the sake of a clone. A
# retired dataset is "sealed" once its undo copy holds all its contents.
# Reads: parent. Sets: table.
list() {
	properties=type,guid,createtxg,volsize,refquota,refreservation,origin,defer_destroy
	run zfs get -Hp -d 2 -o name,property,value "$properties,kubepve:size,kubepve:record,kubepve:sealed" "$parent"
	table=$out
	in_table -F '\t' '
		index($1, parent "/") == 1 { name = substr($1, length(parent) + 2); names[name]; value[name, $2] = $3 }
		END {
			for (name in names) {
				if (name ~ /\//) continue
				split(name, part, "@"); split(part[1], label, ":")
				size = value[name, "volsize"]
				if (size !~ /^[0-9]+$/) size = value[name, part[2] == "" ? "refquota" : "kubepve:size"]
				print name, (label[1] == "kubepve-old" ? label[2] : part[1]), part[2], value[name, "guid"],
					(size ~ /^[0-9]+$/ ? size : 0), value[name, "origin"], (value[name, "defer_destroy"] == "on"),
					value[name, "refreservation"], value[name, "type"], value[name, "kubepve:record"], value[name, "createtxg"],
					(value[name, "kubepve:sealed"] == "yes")
			}
		}'
	run sort -t '|' -k 11,11n <<-ROWS
		$out
	ROWS
	table=$out
}

# Reads: parent table volume.
in_table() {
	run awk -F '|' -v OFS='|' -v parent="$parent" -v volume="${volume-}" "$@" <<-TABLE
		$table
	TABLE
}

# row NAME sets the zfs_ variables, and fails if there is no such dataset.
row() { find_row '$1 == name' "$1"; }

# snapshot_row VOLUME@SNAPSHOT does the same for a snapshot, wherever it is.
snapshot_row() { find_row '$2 "@" $3 == name && !$7' "$1"; }

# Sets: zfs_guid zfs_path zfs_reservation zfs_size zfs_type.
find_row() {
	in_table -v name="$2" "$1"' { print parent "/" $1, $4, $5, $8, $9 }'
	IFS='|' read -r zfs_path zfs_guid zfs_size zfs_reservation zfs_type <<-ROW
		$out
	ROW
	[ -n "$zfs_guid" ]
}

# Reads: volume zfs_guid zfs_size. Sets: holder present_identity present_size.
examine() {
	holder=
	row "$volume" && locate_data && name_holder
	present_identity=$zfs_guid present_size=$zfs_size
}

# locate_data sets $data to the device or directory through which the dataset
# of the last row is used. A device keeps its name when the dataset is renamed.
# Reads: zfs_path zfs_type. Sets: data.
locate_data() {
	if [ "$zfs_type" = volume ]; then
		run readlink -m "/dev/zvol/$zfs_path"
	else
		run zfs get -H -o value mountpoint "$zfs_path"
	fi
	data=$out
}

# Reads: data. Sets: holder user.
name_holder() {
	holder=
	case $data in
	/dev/*)
		scan_open_files "$data*"
		find_holder "$data"
		[ -n "$holder" ] || find_holder "${data}p*"
		for user in "/sys/block/${data##*/}"/holders/* "/sys/block/${data##*/}"/*/holders/*; do
			[ ! -e "$user" ] || holder="the device ${user##*/}"
		done
		! grep -qE "^$data(p[0-9]+)? " /proc/mounts || holder="a mount on the host"
		;;
	/*)
		scan_open_files "$data/*"
		find_holder "$data/*"
		;;
	esac
}

# Reads: why_not_replicated.
check_not_replicated() {
	in_table '$2 == volume && $3 ~ /^__replicate_/'
	[ -z "$out" ] || fail unsupported "$why_not_replicated"
}

# Reads: parent. Sets: free used.
free_space() {
	run zfs get -Hp -o value used,available "$parent"
	used=${out%"$newline"*} free=${out#*"$newline"}
}

# Reads: free holder present_identity present_size used volumes. Sets: volume.
survey() {
	free_space
	echo "space $((used + free)) $free 0 true"
	list
	in_table -v OFS=' ' '$3 ~ /^kubepve\./ && !$7 { print "copy", $2 "@" $3, $5, $10, parent "/" $1 }'
	printf '%s\n' "$out"
	for volume in $volumes; do
		examine
		[ -z "$present_identity" ] || echo "volume $volume $present_identity $present_size $holder"
	done
	list_interrupted
	ok
}

create_all() {
	list
	for_each create_one
}

# Reads: object parent present_size record.
create() {
	check_create
	run zfs snapshot -o "kubepve:record=$record" -o "kubepve:size=$present_size" "$parent/$object"
	ok "$present_size" "$parent/$object"
}

# Reads: must_be_closed object volume zfs_path zfs_size. Sets: present_size.
check_create() {
	row "$volume" || no_volume
	present_size=$zfs_size
	[ -z "$must_be_closed" ] || { examine && check_closed; }
	check_not_replicated
	! snapshot_row "$object" || fail exists "$zfs_path is there already"
}

# The snapshots of one command share their properties, so records come later.
create_at_once() {
	list
	refusals=$(for_each check_one)
	[ -z "$refusals" ] || { printf '%s\n' "$refusals"; return; }
	# shellcheck disable=SC2046 # Names hold neither spaces nor wildcards.
	run zfs snapshot $(for_each print_object)
	for_each add_record
}

check_one() {
	enter
	check_no_swap
	check_create
}

# Reads: object parent.
print_object() { echo "$parent/$object"; }

# Reads: object parent record volume zfs_size.
add_record() {
	row "$volume"
	if ! try zfs set "kubepve:size=$zfs_size" "$parent/$object" || ! try zfs set "kubepve:record=$record" "$parent/$object"; then
		(try zfs destroy "$parent/$object")
		give_up
	fi
	ok "$zfs_size" "$parent/$object"
}

# Reads: object zfs_path.
delete() {
	list
	# With -d, a snapshot that a clone rests on goes when the clone does.
	! snapshot_row "$object" || run zfs destroy -d "$zfs_path"
	tidy
}

# destroy DATASET [OPTION] waits for udev, which opens each zvol that appears or changes.
# Reads: parent.
destroy() {
	for _ in 1 2 3 4 5; do
		try zfs destroy ${2:+"$2"} "$parent/$1" && return
		case $out in *"is busy"*) sleep 1 ;; *) break ;; esac
	done
	give_up
}

# tidy frees what the volume's retired datasets hold that no snapshot needs.
# None of its commands is recursive, so ZFS refuses any that would lose one. A
# volume that is a clone is promoted once nothing else would depend on it.
# Reads: parent.
tidy() {
	while list && in_table '
		$6 != "-" { clones[$6]++; clone[$6] = $1 }
		$2 != volume || $1 !~ /^kubepve-old:/ { next }
		$3 == "" { if ($12) retired[$1]; next }
		{ split($1, part, "@"); count[part[1]]++; newest[part[1]] = $1; deleted[$1] = $7 }
		END {
			for (name in retired) {
				last = newest[name]
				if (!count[name]) print "destroy", name
				else if (count[name] == 1 && deleted[last] && clones[parent "/" last] == 1) print "promote", clone[parent "/" last]
			}
		}' && [ -n "$out" ]; do
		step=${out%%"$newline"*}
		case $step in
		destroy*) destroy "${step#*|}" ;;
		*) run zfs promote "$parent/${step#*|}" ;;
		esac
	done

	# Once its undo copy is gone, a retired dataset is all that holds those blocks.
	in_table '$2 != volume || $1 !~ /^kubepve-old:/ { next }
		$3 == "" { sealed[$1] = $12; next }
		{ split($1, part, "@"); newest[part[1]] = $1 }
		END { for (name in newest) if (sealed[name]) print newest[name] }'
	for last in $out; do run zfs rollback "$parent/$last"; done
}

# grow SIZE makes $staged, of which there is a row, at least as large.
# Reads: parent staged zfs_size zfs_type.
grow() {
	if [ "$zfs_type" != volume ]; then
		[ "$1" = 0 ] || [ "$zfs_size" = "$1" ] || run zfs set "refquota=$1" "$parent/$staged"
	elif [ "$zfs_size" -lt "$1" ]; then
		run zfs set "volsize=$1" "$parent/$staged"
	fi
}

# copy_source SIZE [DATASET] makes $staged a full copy of $source, of at least
# that size and with the dataset's own properties. The snapshot that arrives with
# the stream goes last, so a copy that still has it is unfinished.
# Reads: parent source staged zfs_path zfs_size. Sets: source_path source_size.
copy_source() {
	snapshot_row "$source" || no_source
	source_size=$zfs_size source_path=$zfs_path received=$staged@${source#*@} own_properties=
	if [ $# = 2 ]; then
		run zfs get -Hp -s local,received -o property,value all "$parent/$2"
		own_properties=$out
	fi
	# Version 1 of the ledger does not say how a copy was made, and it may be a clone.
	in_table -v name="$staged" '$1 == name && $6 != "-"'
	[ -z "$out" ] || { unstage && list; }
	if ! row "$staged"; then
		check_copy
		run send_copy "$source_path" "$parent/$staged"
		list
	fi
	if row "$received"; then
		while read -r property value; do
			case $property in '' | volsize | refquota | refreservation | reservation | mountpoint | key*) continue ;; esac
			run zfs set "$property=$value" "$parent/$staged"
		done <<-PROPERTIES
			$own_properties
		PROPERTIES
		destroy "$received"
		list
	fi
	row "$staged" || no_volume
	grow "$(larger "$1" "$source_size")"
}

# check_key PATH fails if a copy of it would lose its encryption, since a new dataset
# is under the parent's key, if any. It leaves all of its properties in $out.
# Reads: parent.
check_key() {
	run zfs get -Hp -o property,value all "$1"
	case $out in *"${newline}encryptionroot	$parent/"*)
		fail unsupported "the dataset has an encryption key of its own, which a copy would lose; encrypt $parent instead" ;;
	esac
}

# check_copy fails if a copy of $source_path would fill the pool, or lose its key.
# Reads: free source_path.
check_copy() {
	check_key "$source_path"
	needed=${out#*"${newline}referenced	"}
	needed=${needed%%"$newline"*}
	free_space
	[ "$needed" -lt "$free" ] || fail no-space "a copy takes $((needed >> 20)) MiB, and $((free >> 20)) MiB are free"
}

# Reads: parent source_size staged volume wanted_size zfs_guid. Sets: present_identity present_size.
clone() {
	list
	! row "$volume" || fail exists "$parent/$volume is there already"
	# An earlier attempt may have copied another snapshot.
	! row "$staged" || { unstage && list; }
	copy_source "$wanted_size"
	run zfs rename "$parent/$staged" "$parent/$volume"
	await_udev
	present_identity=$zfs_guid present_size=$(larger "$wanted_size" "$source_size")
}

# A stream that ends early makes the receiver fail.
send_copy() { zfs send "$1" | zfs receive "$2"; }

# await_udev waits for udev to point the volume's name at its new device.
await_udev() { udevadm settle --timeout=30 >/dev/null 2>&1 || :; }

# Reads: id identity present_identity staged volume zfs_guid zfs_reservation. Sets: position reservation retired.
look() {
	retired=kubepve-old:$volume:$id position=foreign
	list
	examine
	reservation=$zfs_reservation
	if [ -n "$zfs_guid" ] && [ "$zfs_guid" = "$identity" ]; then
		position=before
	elif row "$retired" && [ "$zfs_guid" = "$identity" ]; then
		reservation=$zfs_reservation position=between
		locate_data
		[ -z "$present_identity" ] || row "$staged" || position=after
	fi
}

# Reads: present_size volume.
stage() {
	check_not_replicated
	copy_source "$present_size" "$volume"
}

# ZFS renames a zvol that is open. Once it is renamed nobody new can find it,
# so that is the moment to look for a holder.
# Reads: holder parent position retired size staged volume.
exchange() {
	if [ "$position" = between ]; then
		copy_source "$size" "$retired"
	else
		run zfs rename "$parent/$volume" "$parent/$retired"
	fi
	# The rename has udev open the device for a moment.
	for _ in 1 2 3 4 5; do
		await_udev
		name_holder
		[ -n "$holder" ] || break
		sleep 1
	done
	check_closed
	run zfs rename "$parent/$staged" "$parent/$volume"
}

# Reads: parent retired volume.
put_back() {
	run zfs rename "$parent/$retired" "$parent/$volume"
	await_udev
}

# Reads: parent record reservation retired undo zfs_size.
seal() {
	# Writes through a link that udev has yet to move must not succeed.
	run zfs set readonly=on "$parent/$retired"
	list
	if ! row "$retired@${undo#*@}"; then
		row "$retired"
		# With a reservation, the snapshot would need as much room again.
		[ "$reservation" = 0 ] || move_reservation
		run zfs snapshot -o "kubepve:record=$record" -o "kubepve:size=$zfs_size" "$parent/$retired@${undo#*@}"
	fi
	run zfs set kubepve:sealed=yes "$parent/$retired"
	await_udev
}

# Where the pool has no room for the reservation, the volume is left sparse,
# which is better than leaving it unrestored.
# Reads: parent reservation retired volume.
move_reservation() {
	try zfs set "refreservation=$reservation" "$parent/$volume"
	run zfs set refreservation=none "$parent/$retired"
	try zfs set "refreservation=$reservation" "$parent/$volume" || :
}

# Reads: staged.
unstage() { ! row "$staged" || destroy "$staged" -r; }

# A snapshot of a zvol has no device unless the volume's settings are changed, so its
# bytes come from a send stream. That says where they go, and no extents are listed.
# Reads: source.
list_extents() {
	list
	snapshot_row "$source" || no_source
	ok false
}

# Reads: source.
send() {
	list
	snapshot_row "$source" || no_source
	run send_stream
	ok
}

# Reads: zfs_path.
send_stream() { zfs send "$zfs_path" >&5; }

# A restore gives the volume the block size of its source, so a snapshot gets the volume's.
# Reads: object parent staged volume wanted_size zfs_path zfs_type. Sets: zvol_size.
allocate() {
	drop_staged
	set --
	if [ -z "$object" ]; then
		! row "$volume" || fail exists "$zfs_path is there already"
	elif snapshot_row "$object"; then
		fail exists "$zfs_path is there already"
	elif row "$volume"; then
		check_not_replicated
		check_key "$zfs_path"
		[ "$zfs_type" != volume ] || { run zfs get -Hp -o value volblocksize "$zfs_path" && set -- -b "$out"; }
	fi
	# Like Proxmox, this rounds up to a MiB, which any block size divides.
	zvol_size=$(((wanted_size + 1048575) / 1048576 * 1048576))
	run zfs create -s -V "$zvol_size" "$@" "$parent/$staged"
	await_device "/dev/zvol/$parent/$staged"
}

# Sets: device direct.
await_device() {
	device=$1 direct=
	await_udev
	for _ in $(seq 60); do
		[ ! -b "$device" ] || direct=,direct
		[ ! -e "$device" ] || return 0
		sleep 1
	done
	fail other "udev has not made $device within a minute"
}

# A snapshot is listed only once its dataset has the name of a retired one.
# Reads: object parent record staged volume zvol_size.
place() {
	if [ -z "$object" ]; then
		run zfs rename "$parent/$staged" "$parent/$volume"
	else
		run zfs set readonly=on "$parent/$staged"
		run zfs set kubepve:sealed=yes "$parent/$staged"
		run zfs snapshot -o "kubepve:record=$record" -o "kubepve:size=$zvol_size" "$parent/$staged@${object#*@}"
		run zfs get -Hp -o value guid "$parent/$staged"
		run zfs rename "$parent/$staged" "$parent/kubepve-old:$volume:written:$out"
	fi
	await_udev
}

drop_staged() { list && unstage; }

# Old releases of ZFS lack the property "written".
# Reads: parent table. Sets: table.
start_measuring() {
	list
	run zfs get -Hp -d 2 -o name,property,value used,usedbysnapshots "$parent"
	figures=$out
	! try zfs get -Hp -d 2 -o name,property,value written "$parent" || figures=$figures$newline$out
	table=$table$newline$(printf '%s\n' "$figures" | tr '\t' '|')
}

# A retired dataset shares its blocks with its newest snapshot, and loses them with it.
# Clones, and the snapshots of other programs, keep blocks in ways that are not counted.
# Reads: objects.
measure() {
	in_table -v OFS=' ' -v objects=" $objects " '
		NF == 3 { figure[substr($1, length(parent) + 2), $2] = $3; next }
		$6 != "-" { cloned[substr($6, length(parent) + 2)] }
		$2 != volume { next }
		$3 == "" { datasets[$1] = $12; next }
		{ split($1, part, "@"); dataset[$1] = part[1]; count[part[1]]++; newest[part[1]] = $1; object[$1] = $2 "@" $3 }
		$7 || !index(objects, " " object[$1] " ") { unknown = 1; other[$1] }
		END {
			for (name in object) {
				of = dataset[name]
				if (name in cloned) unknown = 1
				if (name in cloned || name in other) continue
				bytes = of == volume || newest[of] != name ? figure[name, "used"] : count[of] == 1 ? figure[of, "used"] : figure[name, "written"]
				if (bytes ~ /^[0-9]+$/) print "alone", object[name], bytes
			}
			for (of in count) {
				bytes = figure[of, of == volume ? "usedbysnapshots" : "used"]
				if (bytes !~ /^[0-9]+$/ || of != volume && !datasets[of]) unknown = 1
				sum += bytes
			}
			if (!unknown) printf "together %s %.0f\n", volume, sum
		}'
	printf '%s\n' "$out"
}

# Reads: parent. Sets: table.
list_staged() {
	run zfs get -Hp -d 1 -o name,value used,creation "$parent"
	table=$out
	in_table -F '\t' -v OFS=' ' '
		$1 ~ /@/ || index($1, parent "/kubepve-new:") != 1 { next }
		!($1 in used) { used[$1] = $2; next }
		{ n = split(substr($1, length(parent) + 2), label, ":"); print "staged", label[2], label[3] (n > 3 ? "+" : ""), used[$1], $2, $1 }'
	printf '%s\n' "$out"
}

# Reads: holder volume zfs_path.
open_volume() {
	list
	row "$volume" || no_volume
	await_device "/dev/zvol/$zfs_path"
	# Nothing but udev knows of the volume yet, and that lets go.
	for _ in 1 2 3 4 5; do
		examine
		[ -n "$holder" ] || return 0
		sleep 1
	done
	check_closed
}

# Elsewhere the data may not be compressed. Old releases of ZFS lack the first property.
# Reads: parent volume.
allocated() {
	try zfs get -Hp -o value logicalreferenced "$parent/$volume" || run zfs get -Hp -o value referenced "$parent/$volume"
	ok "$out"
}
