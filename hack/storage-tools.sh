#!/bin/sh
# Unpacks the programs that the storage tests and the lvmthin sandbox run: QEMU,
# Ceph, and a small guest with LVM and ZFS. They come from the Debian packages
# that this machine's apt offers. Nothing is installed, so it needs no root.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
tools=${KUBEPVE_TOOLS:-$checkout/.tools}
home=$tools/storage
init=$checkout/test/sandbox/storagehost/guest-init.sh

host_packages="openssh-client qemu-system-x86 qemu-system-data
	seabios qemu-utils ceph-mon ceph-mgr ceph-osd ceph-common"
host_programs="usr/bin/qemu-system-x86_64 usr/bin/qemu-img usr/bin/qemu-io
	usr/bin/ceph-mon usr/bin/ceph-mgr usr/bin/ceph-osd usr/bin/monmaptool usr/bin/rbd usr/bin/ceph"
guest_packages="busybox-static dash coreutils mawk findutils util-linux openssh-server lvm2
	thin-provisioning-tools cryptsetup-bin e2fsprogs xfsprogs zfs-fuse"
guest_programs="busybox dash cp dd ln mv readlink stat sync mawk find flock sshd ssh-keygen
	lvm dmsetup pdata_tools cryptsetup filefrag mkfs.xfs zfs-fuse zfs zpool fusermount"
guest_modules="virtio_pci virtio_net virtio_blk dm-thin-pool dm-snapshot dm-crypt xts ecb aes_generic xfs fuse"

stamp=$(cat "$0" "$init" | cksum)
if [ "$(cat "$home/stamp" 2>/dev/null)" = "$stamp" ]; then
	exit 0
fi
if ! command -v apt-get >/dev/null || [ "$(dpkg --print-architecture)" != amd64 ]; then
	echo "storage-tools: the storage test tools are unpacked from Debian packages, and need Debian 12 on amd64" >&2
	exit 1
fi

mkdir -p "$home" "$tools/bin"
work=$(mktemp -d "$home/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache"

private_apt() {
	program=$1
	shift
	"$program" -q -o Dir::State::lists="$work/lists" -o Dir::Cache="$work/cache" \
		-o Dir::Cache::pkgcache=pkgcache.bin -o Debug::NoLocking=1 \
		-o APT::Sandbox::User="$(id -un)" -o APT::Install-Recommends=0 "$@"
}

# unpack DIR STATUS PACKAGE... unpacks the packages, and those of their
# dependencies that the dpkg status file does not list as installed.
unpack() {
	root=$1 status=$2
	shift 2
	mkdir -p "$root" "$root.debs/partial"
	private_apt apt-get -o Dir::State::status="$status" -o Dir::Cache::archives="$root.debs" \
		-y --download-only --reinstall install "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2; exit 1; }
	find "$root.debs" -name '*.deb' -print0 | xargs -0 -P 2 -I DEB dpkg -x DEB "$root"
}

# wrap PATH puts a program in the tools' bin directory, with its libraries.
wrap() {
	cat >"$tools/bin/.new" <<-WRAPPER
		#!/bin/sh
		root=\$(dirname "\$(readlink -f "\$0")")/../storage/host
		lib=\$root/usr/lib/x86_64-linux-gnu
		export LD_LIBRARY_PATH="\$lib:\$lib/ceph:\$root/lib/x86_64-linux-gnu:\$root/usr/lib"
		export QEMU_MODULE_DIR="\$lib/qemu" PYTHONPATH="\$root/usr/lib/python3/dist-packages"
		exec "\$root/$1" "\$@"
	WRAPPER
	chmod +x "$tools/bin/.new"
	mv "$tools/bin/.new" "$tools/bin/${1##*/}"
}

# add_program NAME copies a program and its libraries into the guest.
add_program() {
	from=$(find "$all/bin" "$all/sbin" "$all/usr/bin" "$all/usr/sbin" -name "$1" -type f | head -n 1)
	[ -n "$from" ] || { echo "storage-tools: no package holds $1" >&2; exit 1; }
	cp "$from" "$tree/bin/$1"
	chmod 755 "$tree/bin/$1"
	[ "$1" != busybox ] || return 0
	"$loader" --library-path "$libraries" --list "$from" | awk '$2 == "=>" { print $3 }' |
		xargs -I LIBRARY cp -L LIBRARY "$tree/lib/"
}

build_guest() {
	all=$work/guest tree=$work/tree
	libraries=$all/lib/x86_64-linux-gnu:$all/usr/lib/x86_64-linux-gnu
	loader=$(find "$all" -name ld-linux-x86-64.so.2 -type f | head -n 1)
	mkdir -p "$tree/bin" "$tree/lib" "$tree/lib64" "$tree/usr"
	for link in sbin usr/bin usr/sbin; do ln -s /bin "$tree/$link"; done
	cp "$loader" "$tree/lib64/"
	# Threads load this one late, so no program lists it.
	find "$all" -name libgcc_s.so.1 -exec cp {} "$tree/lib/" \;
	for name in $guest_programs; do add_program "$name"; done
	ln -s dash "$tree/bin/sh"
	ln -s mawk "$tree/bin/awk"
	for name in thin_check thin_delta thin_ls; do ln -s pdata_tools "$tree/bin/$name"; done
	for name in lvs lvcreate lvremove lvrename lvchange lvextend vgcreate; do ln -s lvm "$tree/bin/$name"; done
	for name in $("$tree/bin/busybox" --list); do
		[ -e "$tree/bin/$name" ] || ln -s busybox "$tree/bin/$name"
	done

	modules=$(find "$all" -type d -path '*/lib/modules/*' -prune)
	for name in $guest_modules; do add_module "$name"; done
	install -m 755 "$init" "$tree/init"
	(cd "$tree" && find . | bin/busybox cpio -o -H newc -R 0:0) >"$work/initramfs" 2>/dev/null
	cp "$all"/boot/vmlinuz-* "$work/kernel"
}

# add_module NAME copies a kernel module after those it depends on, and notes
# the order. A name that matches no file is built into the kernel.
add_module() (
	file=$(find "$modules" -name "$(echo "$1" | sed 's/[-_]/[-_]/g').ko*")
	[ -n "$file" ] && [ ! -e "$tree/lib/${file##*/}" ] || exit 0
	for needed in $(xz -dcf "$file" | tr '\0' '\n' | sed -n 's/^depends=//p' | tr , ' '); do
		add_module "$needed"
	done
	cp "$file" "$tree/lib/"
	echo "/lib/${file##*/}" >>"$tree/modules"
)

echo "storage-tools: unpacking QEMU, Ceph and the LVM guest" >&2
# One unreachable source does not matter as long as the packages are found.
private_apt apt-get update >"$work/log" 2>&1 || cat "$work/log" >&2
kernel=$(private_apt apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')

# shellcheck disable=SC2086 # The lists are split on purpose.
{
	unpack "$work/host" /var/lib/dpkg/status $host_packages
	unpack "$work/guest" /dev/null $guest_packages
}
(cd "$work" && private_apt apt-get download "$kernel" >log 2>&1 && dpkg -x "$kernel"_*.deb guest) ||
	{ cat "$work/log" >&2; exit 1; }
build_guest

[ ! -d "$home/host" ] || mv "$home/host" "$work/old"
mv "$work/host" "$work/kernel" "$work/initramfs" "$home/"
for path in $host_programs; do wrap "$path"; done
command -v ssh >/dev/null || wrap usr/bin/ssh
echo "$stamp" >"$home/stamp"
