# What every script starts with.
#
# A script answers on standard output, one line for each item of its work:
#
#   ok ITEM VALUE...
#   fail ITEM REASON MESSAGE
#
# Item -1 is the work as a whole.
#
# "set -e" is off, because shells ignore it in too many places. Every command
# that matters goes through "run" or "try" instead.
#
# All variables are global. The line above each function lists those that it
# shares with others, apart from $out, and "make generate" keeps it true. Inputs
# come from package storage.
set -u
umask 077
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
item=-1
newline='
'

# Reads: item.
ok() { echo "ok $item $*"; }

# refuse REASON MESSAGE answers for the item, with the message on one line.
# Reads: item.
refuse() {
	set -f
	# shellcheck disable=SC2086 # Splitting joins the lines.
	set -- "$1" $2
	set +f
	printf 'fail %s %s\n' "$item" "$*"
}

# fail REASON MESSAGE refuses the item and ends the work on it.
fail() {
	refuse "$@"
	exit 1
}

# try COMMAND... leaves the command's output in $out or, if it fails, its
# complaint. The subshell holds the volume's lock for as long as the command
# runs, even if the command closes its descriptors and this shell is killed.
try() {
	out=$({ out=$("$@" 2>&1 >&3 3>&-) || { printf '\001%s' "${out:-exit status $?}" && exit 1; }; } 3>&1) && return
	out="$1: $(printf '%s' "$out" | tr '\n\001' ' \n' | tail -n 1)"
	return 1
}

# give_up fails with the complaint that "try" left.
give_up() {
	case $out in
	*"No space left"* | *"out of space"* | *"quota exceeded"* | *"reached threshold"*) fail no-space "$out" ;;
	*" in use"* | *"is busy"*) fail in-use "$out" ;;
	*) fail other "$out" ;;
	esac
}

run() { try "$@" || give_up; }

# for_each FUNCTION calls the function, in a subshell, for each line of $items.
# Reads: items. Sets: item must_be_closed object record volume.
for_each() {
	while IFS='|' read -r item volume object record must_be_closed; do
		[ -z "$item" ] || ("$1") </dev/null
	done <<-ITEMS
		$items
	ITEMS
}

# scan_open_files PATTERN notes the descriptors whose targets match. It reads
# only the links, so a hung mount elsewhere cannot stop it.
# Sets: open_files.
scan_open_files() {
	# Processes end during the scan, so the status of find says nothing. This
	# descriptor of our own shows whether it worked.
	open_files=$(find /proc/[0-9]*/fd -maxdepth 1 \( -lname "$1" -o -path "/proc/$$/fd/0" \) -printf '%p %l\n' 2>/dev/null)
	[ -n "$open_files" ] || fail other "cannot tell which files are open: find found nothing in /proc"
}

# find_holder PATTERN [FILE] sets $holder to a process of the last scan that
# has a matching path open, which must be FILE if that is given.
# Reads: open_files. Sets: holder.
find_holder() {
	holder=
	while read -r descriptor target; do
		# shellcheck disable=SC2254 # It is a pattern.
		case $target in $1) ;; *) continue ;; esac
		[ $# = 1 ] || [ "$descriptor" -ef "$2" ] || continue
		process=${descriptor%/fd/*} program=
		read -r program 2>/dev/null <"$process/comm"
		holder="process ${process#/proc/} ($program)"
		if [ "$program" = kvm ]; then
			holder="VM $(tr '\0' '\n' <"$process/cmdline" | sed -n '/^-id$/{n;p;q;}'), $holder"
		fi
		return
	done <<-FILES
		$open_files
	FILES
}

# Reads: holder.
check_closed() { [ -z "$holder" ] || fail in-use "it is held by $holder"; }

no_volume() { fail not-found "the storage has no such volume"; }
# Reads: source.
no_source() { fail not-found "the storage has no snapshot $source"; }

larger() { if [ "$1" -gt "$2" ]; then echo "$1"; else echo "$2"; fi; }

# The operations on snapshots. Each storage type supplies the steps.

setup() { :; }

create_all() { for_each create_one; }

create_one() {
	enter
	check_no_swap
	create
}

# create_at_once is create_all for a group. A type that can take several
# snapshots in one command does so here.
create_at_once() { create_all; }

# drop_all deletes the snapshots that $answers says were made.
drop_all() { for_each drop_one; }

# Reads: answers item.
drop_one() {
	case $newline$answers in *"${newline}ok $item "*) ;; *) return ;; esac
	problem=$(delete_one) || refuse other "it is not of one instant with the others, and could not be deleted, so delete it: ${problem#fail * * }"
}

delete_all() { for_each delete_one; }

# In the middle of a swap, a copy may be all that is left of the volume.
delete_one() {
	enter
	check_no_swap
	delete
	ok
}

# Reads: present_identity present_size.
clone_volume() {
	enter
	check_no_swap
	clone
	ok "$present_identity" "$present_size"
}
