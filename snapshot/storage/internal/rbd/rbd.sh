# Ceph RBD. Reads $storage, $pool, $images, $data_pool, $monitors and $user.
#
# The record of snapshot S is the image's metadata key S, and the ledger is the
# key kubepve-ledger, with commas for spaces and semicolons for line ends.
#
# Ceph can snapshot only what an image holds. So a snapshot that was written is a side
# image, kubepve.VOLUME+NAME, with its record as the key kubepve.record.

# connected PROGRAM ARGUMENT... reaches Ceph in the way that Proxmox does.
# Reads: monitors storage user.
connected() {
	secrets=/etc/pve/priv/ceph/$storage
	if [ -z "$monitors" ]; then
		set -- "$@" -c /etc/pve/ceph.conf
	elif [ -e "$secrets.conf" ]; then
		set -- "$@" -m "$monitors" -c "$secrets.conf"
	else
		set -- "$@" -m "$monitors" -c /dev/null
	fi
	if [ -e "$secrets.keyring" ]; then
		set -- "$@" -n "client.$user" --keyring "$secrets.keyring"
	else
		set -- "$@" --auth_client_required none
	fi
	command "$@" --client_mount_timeout 30 --err_to_stderr=false
}

rbd() { connected rbd "$@"; }
ceph() { connected ceph "$@"; }

# in_json PROGRAM runs awk over the objects of the JSON in $out, one a line.
# Reads: data_pool pool.
in_json() {
	run awk -v RS='{' -v pool="${data_pool:-$pool}" '
		function field(key,  value) {
			if (!match($0, "\"" key "\": *\"?[^\",}]*")) return ""
			value = substr($0, RSTART + length(key) + 3, RLENGTH - length(key) - 3)
			sub(/^ *"?/, "", value)
			return value
		}'"$1" <<-JSON
			$out
		JSON
}

# try_image ARGUMENT... runs rbd, and fails if the image does not exist.
try_image() {
	try rbd "$@" && return
	case $out in *"error opening image "*": (2) No such file"*) return 1 ;; esac
	give_up
}

# Reads: pool volume. Sets: lock.
lock_file() { lock=/run/lock/kubepve-rbd-$pool-$volume.lock; }

# Reads: images volume. Sets: image_exists ledger metadata.
load_ledger() {
	ledger='' metadata='' image_exists=''
	try_image image-meta list "$images/$volume" || return 0
	metadata=$out image_exists=yes
	run awk '$1 == "kubepve-ledger" { gsub(/,/, " ", $2); gsub(/;/, "\n", $2); print $2 }' <<-METADATA
		$metadata
	METADATA
	ledger=$out
}

# Reads: image_exists images ledger volume.
store_ledger() {
	[ -n "$image_exists" ] || return 0
	run tr ' \n' ',;' <<-LEDGER
		$ledger
	LEDGER
	run rbd image-meta set "$images/$volume" kubepve-ledger "$out"
}

# Reads: images volume. Sets: holder present_identity present_size.
examine() {
	present_identity='' present_size=0 holder=''
	try_image info --format json "$images/$volume" || return 0
	in_json 'field("order") != "" { print field("id"), field("size") }'
	present_identity=${out% *} present_size=${out#* }
	name_holder
}

# Whoever has an image open for writing watches it, from any host.
# Reads: images volume. Sets: holder.
name_holder() {
	run rbd status --format json "$images/$volume"
	in_json 'field("address") != "" { print "the Ceph client at " field("address"); exit }'
	holder=$out
}

# size_of IMAGE@SNAPSHOT leaves the size in $out, and sets $spec to the snapshot or
# its side image. It fails if there is neither.
# Reads: spec.
size_of() {
	snapshot_size "$1" && return
	side_image "$1"
	image_size "$spec"
}

# Reads: images. Sets: spec.
snapshot_size() {
	spec=$images/$1
	try_image snap ls --format json "${spec%@*}" || return 1
	in_json 'field("name") == "'"${1#*@}"'" { print field("size") }'
	[ -n "$out" ]
}

# Reads: images. Sets: spec.
side_image() { spec=$images/kubepve.${1%@*}+${1#*@kubepve.}; }

# Reads: spec.
is_side_image() { case $spec in *@*) return 1 ;; esac }

image_size() {
	try_image info --format json "$1" || return 1
	in_json 'field("order") != "" { print field("size") }'
}

# Reads: image_names images.
list_side_images() {
	for side in $(printf '%s\n' "$image_names" | grep -E '^kubepve\.vm-[A-Za-z0-9_.+-]+\+[a-z0-9.-]+$'); do
		image_size "$images/$side" || continue
		side_size=$out owner=${side#kubepve.}
		try_image image-meta list "$images/$side" || continue
		printf '%s\n' "$out" | awk -v copy="copy ${owner%+*}@kubepve.${side##*+} $side_size" -v spec="$images/$side" \
			'$1 == "kubepve.record" && NF == 2 { print copy, $2, spec }'
	done
}

# list_snapshots sets $snapshots to a line of image, name and size for each, and
# $image_names to a line for each image.
# Reads: images. Sets: image_names snapshots volume.
list_snapshots() {
	if try rbd ls --long --format json "$images"; then
		listing=$out
		in_json 'field("snapshot") == "" { print field("image") }'
		image_names=$out out=$listing
		in_json 'field("snapshot") ~ /^kubepve\./ { print field("image"), field("snapshot"), field("size") }'
		snapshots=$out
		return
	fi
	# That fails as a whole when any image is being removed.
	snapshots=
	run rbd ls "$images"
	image_names=$out
	for volume in $(printf '%s\n' "$out" | grep -E '^vm-[0-9]+-[A-Za-z0-9_.+-]+$'); do
		try_image snap ls --format json "$images/$volume" || continue
		in_json 'field("name") ~ /^kubepve\./ { print "'"$volume"'", field("name"), field("size") }'
		snapshots=$snapshots$out$newline
	done
}

# Reads: data_pool pool. Sets: free total.
free_space() {
	run ceph df --format json
	in_json 'found { printf "%.0f %s\n", field("stored") + field("max_avail"), field("max_avail"); exit }
		field("name") == pool { found = 1 }'
	[ -n "$out" ] || fail not-found "Ceph reports no pool ${data_pool:-$pool}"
	total=${out% *} free=${out#* }
}

# Reads: free holder images ledger metadata present_identity present_size snapshots total volumes. Sets: volume.
survey() {
	free_space
	echo "space $total $free 0 true"

	list_snapshots
	run awk '!seen[$1]++ && $1 ~ /^vm-[0-9]+-[A-Za-z0-9_.+-]+$/ { print $1 }' <<-SNAPSHOTS
		$snapshots
	SNAPSHOTS
	for volume in $out; do
		load_ledger
		run awk -v volume="$volume" -v images="$images" '
			$1 ~ /^kubepve\./ && NF == 2 { record[$1] = $2 }
			$1 == volume && $2 in record { print "copy", $1 "@" $2, $3, record[$2], images "/" $1 "@" $2 }
			$1 == 1 && $4 == "swapping" { print "interrupted", volume, $2 }' <<-FACTS
				$metadata
				$snapshots
				$ledger
			FACTS
		printf '%s\n' "$out"
	done
	list_side_images

	for volume in $volumes; do
		examine
		[ -z "$present_identity" ] || echo "volume $volume $present_identity $present_size $holder"
	done
	ok
}

# The record comes first, so that a crash leaves no snapshot without one.
# Reads: image_exists images must_be_closed object record spec volume.
create() {
	[ -n "$image_exists" ] || no_volume
	! size_of "$object" || fail exists "$spec is there already"
	[ -z "$must_be_closed" ] || { name_holder && check_closed; }
	run rbd image-meta set "$images/$volume" "${object#*@}" "$record"
	run rbd snap create --no-progress "$images/$object"
	size_of "$object" || fail other "$images/$object is gone again"
	ok "$out" "$images/$object"
}

# Reads: images metadata object volume.
delete() {
	remove_snapshot "$object"
	case $metadata in *"$newline${object#*@} "*) run rbd image-meta remove "$images/$volume" "${object#*@}" ;; esac
}

# Reads: spec.
remove_snapshot() {
	size_of "$1" || return 0
	if is_side_image; then run rbd rm --no-progress "$spec"; else run rbd snap rm --no-progress "$spec"; fi
}

# A clone would keep Proxmox from deleting the original, so this is a full copy.
# Reads: data_pool image_exists images source spec staged volume wanted_size. Sets: source_size.
clone() {
	[ -z "$image_exists" ] || fail exists "$images/$volume is there already"
	size_of "$source" || no_source
	source_size=$out
	drop_staged
	run rbd cp --no-progress ${data_pool:+--data-pool "$data_pool"} "$spec" "$images/$staged"
	[ "$source_size" -ge "$wanted_size" ] || run rbd resize --no-progress --size "${wanted_size}B" "$images/$staged"
	# The copy has the original's records and ledger.
	run rbd image-meta list "$images/$staged"
	for key in $(printf '%s\n' "$out" | awk '$1 ~ /^kubepve[.-]/ { print $1 }'); do
		run rbd image-meta remove "$images/$staged" "$key"
	done
	run rbd rename "$images/$staged" "$images/$volume"
	examine
}

# An image does not show how far a rollback came. Until the ledger says that it
# is over, it is taken to be half done, and is done again.
# Reads: identity present_identity state. Sets: position.
look() {
	examine
	if [ -z "$present_identity" ] || [ "$present_identity" != "$identity" ]; then
		position=foreign
	elif [ "$state" = swapping ]; then
		position=between
	else
		position=before
	fi
}

# Reads: source. Sets: source_size.
stage() {
	size_of "$source" || no_source
	source_size=$out
}

# A rollback may write all of the snapshot anew, while the undo copy pins the
# present objects. This follows stage.
# Reads: free spec.
check_room() {
	run rbd diff --whole-object --format json "$spec"
	in_json 'field("exists") == "true" { sum += field("length") } END { printf "%.0f", sum }'
	needed=$out
	free_space
	[ "$needed" -lt "$free" ] || fail no-space "the rollback may take $((needed >> 20)) MiB, and $((free >> 20)) MiB are free"
}

# The image is probably half rolled back, but somebody may have used it since.
# Reads: images rescue rescue_record volume.
rescue() {
	check_closed
	run rbd image-meta set "$images/$volume" "${rescue#*@}" "$rescue_record"
	run rbd snap create --no-progress "$images/$rescue"
}

# An undo copy from an earlier attempt may be older than the image's last write.
# Reads: images undo.
keep() {
	unstage
	run rbd snap create --no-progress "$images/$undo"
	name_holder
	check_closed
}

# Reads: images present_size size source source_size spec volume.
exchange() {
	check_closed
	size_of "$source" || no_source
	if is_side_image; then
		# Shrinking empties the image, and leaves its snapshots their objects.
		[ "$present_size" = 0 ] || run rbd resize --no-progress --allow-shrink --size 0 "$images/$volume"
		# The import would do this too, but takes no notice if it fails.
		run rbd resize --no-progress --size "${source_size}B" "$images/$volume"
		run import_side_image
	else
		run rbd snap rollback --no-progress "$spec"
	fi
	[ "$source_size" -ge "$size" ] || run rbd resize --no-progress --size "${size}B" "$images/$volume"
}

# Reads: images spec volume.
import_side_image() { rbd export-diff --no-progress "$spec" - | rbd import-diff --no-progress - "$images/$volume"; }

# Reads: images undo.
put_back() {
	check_closed
	run rbd snap rollback --no-progress "$images/$undo"
}

# Reads: images record undo volume.
seal() { run rbd image-meta set "$images/$volume" "${undo#*@}" "$record"; }

# Reads: undo. Sets: object.
unstage() {
	object=$undo
	delete
}

# Ceph's own stream says where its bytes go, so no extents are listed.
# Reads: base source.
list_extents() {
	size_of "$source" || no_source
	if [ -n "$base" ] && ! is_side_image && snapshot_size "$base"; then ok true; else ok false; fi
}

# Reads: source.
send() {
	size_of "$source" || no_source
	run export_diff
	ok
}

# Reads: base spec.
export_diff() { rbd export-diff --no-progress ${base:+--from-snap "${base#*@}"} "$spec" - >&5; }

# Reads: data_pool image_exists images object spec staged volume wanted_size.
allocate() {
	if [ -n "$object" ]; then
		! size_of "$object" || fail exists "$spec is there already"
	else
		[ -z "$image_exists" ] || fail exists "$images/$volume is there already"
	fi
	drop_staged
	run rbd create --size "${wanted_size}B" ${data_pool:+--data-pool "$data_pool"} "$images/$staged"
}

# A stream without its last record makes rbd fail.
write_all() { run import_diff; }

# Reads: images staged.
import_diff() { rbd import-diff --no-progress - "$images/$staged" <&4; }

# Reads: images object record staged volume. Sets: spec.
place() {
	spec=$images/$volume
	if [ -n "$object" ]; then
		side_image "$object"
		run rbd image-meta set "$images/$staged" kubepve.record "$record"
	fi
	run rbd rename "$images/$staged" "$spec"
}

# Reads: images staged.
drop_staged() { ! try_image info "$images/$staged" || run rbd rm --no-progress "$images/$staged"; }

# Bytes that were written before one snapshot, and changed after a later one, are held
# by the snapshots from the first to the second. A side image shares nothing.
# Reads: images objects spec volume. Sets: chain object.
measure() {
	chain=
	if try_image snap ls --format json "$images/$volume"; then
		in_json 'field("name") != "" { printf "%s@%s ", "'"$volume"'", field("name") }'
		chain=$out
	fi
	sides=0
	for object in $objects; do
		case " $chain" in *" $object "*) continue ;; esac
		side_image "$object"
		try_image diff --format json "$spec" || return 0
		in_json 'field("exists") == "true" { sum += field("length") } END { printf "%.0f", sum }'
		echo "alone $object $out"
		sides=$((sides + out))
	done
	list_changes | sort -n | awk -v chain="$chain" -v objects=" $objects " -v volume="$volume" -v together="$sides" '
		function count(bytes,  step, written, ours) {
			for (step = 1; step <= n + 1; step++) {
				if (data[step] || zeros[step]) {
					if (written && ours) together += bytes
					if (written && written == step - 1) alone[written] += bytes
					written = data[step] ? step : 0; ours = 1
				}
				if (!index(objects, " " name[step] " ")) ours = 0
			}
		}
		BEGIN { n = split(chain, name, " ") }
		$1 == -1 { whole = 1; next }
		$1 > at { count($1 - at); at = $1 }
		{ if ($4 == "true") data[$2] += $3; else zeros[$2] += $3 }
		END {
			if (!whole) exit
			for (step = 1; step <= n; step++) printf "alone %s %.0f\n", name[step], alone[step]
			printf "together %s %.0f\n", volume, together
		}'
}

# list_changes prints "OFFSET STEP 1 EXISTS" where a change begins, the same with -1 where it
# ends, and a line of -1 if that is all. A step is a snapshot of $chain, or last the image.
# Reads: chain images volume.
list_changes() {
	step=0 earlier=
	for later in $chain ${chain:+"$volume"}; do
		step=$((step + 1))
		run rbd diff --format json ${earlier:+--from-snap "${earlier#*@}"} "$images/$later"
		in_json 'field("length") != "" {
			printf "%s '"$step"' 1 %s\n%.0f '"$step"' -1 %s\n", field("offset"), field("exists"), field("offset") + field("length"), field("exists")
		}'
		printf '%s' "${out:+$out$newline}"
		earlier=$later
	done
	echo -1
}

# Reads: images. Sets: staged.
list_staged() {
	run rbd ls "$images"
	for staged in $(printf '%s\n' "$out" | grep -E '^kubepve-new\.vm-[A-Za-z0-9_.+-]+$'); do
		try_image info --format json "$images/$staged" || continue
		facts=$out
		in_json 'field("order") != "" { print field("create_timestamp") }'
		try date -d "${out:-unknown}" +%s || out=0
		created=$out out=$facts
		in_json 'field("order") != "" { print field("size") }'
		echo "staged ${staged#*.} write+ $out $created $images/$staged"
	done
}

# Ceph reads no single ranges, so what was written is read back as the change since a snapshot.
# Reads: images present_identity volume. Sets: base staged.
open_volume() {
	examine
	[ -n "$present_identity" ] || no_volume
	check_closed
	staged=$volume base=$volume@kubepve-patch
	! snapshot_size "$base" || run rbd snap rm --no-progress "$images/$base"
	run rbd snap create --no-progress "$images/$base"
	trap 'rbd snap rm --no-progress "$images/$base" >/dev/null 2>&1' EXIT
}

# Reads: images volume. Sets: spec.
read_back() {
	cat <&4 >/dev/null
	spec=$images/$volume
	run export_diff
}

# Reads: images volume.
allocated() {
	run rbd diff --whole-object --format json "$images/$volume"
	in_json 'field("exists") == "true" { sum += field("length") } END { printf "%.0f", sum }'
	ok "$out"
}
