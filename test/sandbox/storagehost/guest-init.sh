#!/bin/sh
# The guest's first process. It makes the thin pool that a Proxmox installation
# has, starts SSH, and prints its host key on the console to say that it is up.
# The kernel's command line sets client_key.
set -eu
export PATH=/bin

mkdir -p /proc /sys /dev /run /tmp /etc/lvm /etc/ssh /root/.ssh /var/lib
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /run/lock /run/sshd
ln -s /run /var/run
ln -s /run/lock /var/lock
ln -s /proc/mounts /etc/mtab
ln -s /proc/self/fd /dev/fd
chmod 755 /
while read -r module; do insmod "$module"; done </modules

ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

printf '%s\n' 'root:*:0:0::/root:/bin/sh' 'sshd:*:100:100::/run/sshd:/bin/false' >/etc/passwd
echo 'root:x:0:' >/etc/group
echo "ssh-ed25519 ${client_key:?}" >/root/.ssh/authorized_keys

# There is no udev and no dmeventd here. The rest is slow under emulation:
# asynchronous I/O, probing every device, locking LVM in memory, and sorting an
# ever longer archive of metadata.
cat >/etc/lvm/lvm.conf <<CONF
global { use_aio = 0 io_memory_size = 1024 notify_dbus = 0 }
devices {
	obtain_device_list_from_udev = 0 global_filter = [ "a|^/dev/vd|", "r|.*|" ]
	md_component_detection = 0 multipath_component_detection = 0 sysfs_scan = 0
}
activation { udev_sync = 0 udev_rules = 0 monitoring = 0 reserved_memory = 0 reserved_stack = 0 mlock_filter = [ "/" ] }
backup { retain_days = 0 }
CONF
cat >/tmp/pool <<LVM
#!/sbin/lvm
vgcreate pve /dev/vda
lvcreate --type thin-pool --name data --size 200g --chunksize 64k --poolmetadatasize 128m --poolmetadataspare n pve
LVM
lvm /tmp/pool

ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/key
cat >/etc/ssh/sshd_config <<CONF
HostKey /etc/ssh/key
AuthenticationMethods publickey
MaxSessions 1000
CONF
/bin/sshd
until [ -s /run/sshd.pid ]; do sleep 0.05; done
echo "ready: $(cat /etc/ssh/key.pub)"

# Waiting makes this shell reap the orphans that it inherits.
while :; do sleep 3600 & wait; done
