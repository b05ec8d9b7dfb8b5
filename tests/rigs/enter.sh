#!/bin/bash
# Runs a program as root in a throw-away copy of a Debian root file system.
#
#   enter.sh ROOTFS WORK PRODUCTS PROGRAM [ARGUMENT...]
#
# Inside, WORK is /lab, this project is /project, and the files built in PRODUCTS are in
# /opt/ccsync. There is no network but loopback, and every process ends when PROGRAM does.
set -euo pipefail

if [[ $1 != --unshared ]]; then
    [[ $EUID == 0 ]] || { echo "real schedulers need root: try sudo" >&2; exit 77; }
    exec unshare --net --uts --ipc --mount --pid --fork --kill-child "$0" --unshared "$@"
fi
rootfs=$(realpath "$2") work=$3 products=$4 program=$5
shift 5

rm -rf "$work" "$work.root"
mkdir -p "$work/log" "$work.root"
chmod 1777 "$work" "$work/log"
umask 022
mount -t tmpfs -o mode=755 scratch "$work.root"
mkdir "$work.root"/{upper,work,merged}
root=$work.root/merged
mount -t overlay overlay -o "lowerdir=$rootfs,upperdir=$work.root/upper,workdir=$work.root/work" "$root"
mkdir -p "$root"/{lab,project,opt/ccsync}
mount --bind "$work" "$root/lab"
mount --bind -o ro "$(dirname "$0")/../.." "$root/project"
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 dev "$root/dev"
mkdir -m 1777 "$root/dev/shm"
ln -s /proc/self/fd "$root/dev/fd"
for device in null:3 zero:5 random:8 urandom:9 nvidia{0..7}:3; do
    mknod -m 666 "$root/dev/${device%:*}" c 1 "${device#*:}"
done

install "$program" "$root/opt/program"
install "$products/deps/libccsync.so" "$root/opt/ccsync"
find "$products" -maxdepth 2 \( -name stand-in-backend -o -name ccsync -o -name ccsync-affinity -o -name slurm-sync -o -name slurm-sync-prolog \) -exec install {} "$root/opt/ccsync" \;

# Variables that name a file of the host are passed on with a copy of it.
passed=(PATH=/usr/sbin:/usr/bin:/opt/ccsync HOME=/root LANG=C.UTF-8 CCSYNC_INSIDE=1)
for name in CC_BACKEND CC_COLLECTOR SMTP_SINK OTHER_PLUGIN OTHER_PROGRAM; do
    if [[ -n ${!name-} ]]; then
        install "${!name}" "$root/opt/$name"
        passed+=("$name=/opt/$name")
    fi
done
for name in "${!TEST_@}"; do passed+=("$name=${!name}"); done

hostname node01.pool.test
echo "127.0.0.1 node01.pool.test node01 localhost" >"$root/etc/hosts"
# This shell stays process 1, and reaps the daemons' orphans.
# shellcheck disable=SC2016
env -i "${passed[@]}" "$(command -v chroot)" "$root" bash -ec '
    ip link set lo up
    useradd --uid 2001 --create-home alice
    useradd --uid 2002 --create-home bob
    cd /lab
    exec /opt/program "$@"' - "$@"
