#!/busybox sh
# Process 1 of an emulated host, until its disk is mounted. The kernel's command line sets $address and $gateway.
set -e
/busybox mkdir -p /bin /dev /disk
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
modprobe -a virtio_pci virtio_net virtio_blk
ip link set eth0 up
ip address add "$address" dev eth0
ip route add default via "$gateway"
# A change of process empties the emulator's caches, so let each run for longer.
mkdir /debug
mount -t debugfs debugfs /debug
echo NO_WAKEUP_PREEMPTION >/debug/sched/features
echo 12000000 >/debug/sched/min_granularity_ns || true # not in kernels after 6.5
echo 96000000 >/debug/sched/latency_ns || true
umount /debug
mkswap /dev/vdb
swapon /dev/vdb
mount -t ext4 /dev/vda /disk
exec switch_root /disk /lib/systemd/systemd
