# The room that snapshots hold, and the copies that killed runs have left. The type
# supplies these steps:
#
#   start_measuring  reads what all volumes need
#   measure          prints "alone OBJECT BYTES" for each of $objects, the snapshots of
#                    $volume, and "together VOLUME BYTES"; leaves out what it cannot know
#   list_staged      prints "staged VOLUME PURPOSE SIZE UNIX_TIME LOCATION" for each copy

start_measuring() { :; }

# measure_all reads lines of a volume and its snapshots' objects from $items.
# Reads: items. Sets: objects volume.
measure_all() {
	start_measuring
	while read -r volume objects; do
		measure </dev/null
	done <<-ITEMS
		$items
	ITEMS
	ok
}

# report_together counts the bytes that lines "snapshot START LENGTH" cover, and lines
# "volume START LENGTH" do not. Without a line "whole", it prints nothing.
# Reads: volume.
report_together() {
	awk '$1 == "whole" { print -1; next } { printf "%s %s 1\n%.0f %s -1\n", $2, $1, $2 + $3, $1 }' | sort -n | awk -v volume="$volume" '
		$1 == -1 { whole = 1; next }
		{ if (depth["snapshot"] > 0 && !depth["volume"]) sum += $1 - at; at = $1; depth[$2] += $3 }
		END { if (whole) printf "together %s %.0f\n", volume, sum }'
}

survey_staged() {
	list_staged
	ok
}

# No run is writing to a copy while the volume's lock is held, and a restore that is only
# prepared makes its copy again. In the middle of a swap, the copy is needed.
delete_staged() {
	enter
	check_no_swap
	drop_staged
	ok
}
