#!/bin/bash
# A node's init: moves into its root folder, and keeps containerd and the kubelet running, as systemd would.
set -euo pipefail

# With the machine's own ids, a kubelet would set the machine's sysctls and rearrange its cgroups.
read -r _ outside _ </proc/self/uid_map
if ((outside == 0 || $$ != 1)); then
  echo 'A node needs user and PID namespaces of its own.' >&2
  exit 1
fi

mount --rbind "$1" "$1"
cd "$1"
mkdir -p proc sys dev run tmp root machine var/log
mount -t proc proc proc
mount -t sysfs sysfs sys
# The kubelet won't start without cgroups to read.
mount --rbind opt/cgroup sys/fs/cgroup
mount -t tmpfs tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
  touch "dev/$device"
  mount --bind "/dev/$device" "dev/$device"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s /proc/self/fd/0 dev/stdin
ln -s /proc/self/fd/1 dev/stdout
ln -s /proc/self/fd/2 dev/stderr
pivot_root . machine
umount --lazy /machine
mount --make-rshared /

hostname --file /etc/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward
ip -batch /etc/network.batch

containerd >>/var/log/containerd.log 2>&1 &
echo booted

set +e
while sleep 1; do
  [[ -e /var/lib/kubelet/config.yaml && -e /var/lib/kubelet/kubeadm-flags.env && ! -e /run/kubelet.stopped ]] || continue
  source /var/lib/kubelet/kubeadm-flags.env
  # The flags of kubeadm's systemd unit.
  kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS >>/var/log/kubelet.log 2>&1 &
  echo $! >/run/kubelet.pid
  wait $!
  rm /run/kubelet.pid
done
