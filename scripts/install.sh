#!/bin/bash
# Installs what `make` has built. A configuration that is there already stays as it is.
#
#   install.sh DESTDIR PREFIX SYSCONFDIR
set -euo pipefail
destdir=$1 prefix=${2%/} etc=${3%/}
built=${BUILT:-target/release} share=${SHARE:-target/share}
umask 022

# Installs a file of packaging/ with the paths of this prefix.
adapted() {
    local edits="s|/usr/bin/|$prefix/bin/|; s|/usr/lib/ccsync/|$prefix/lib/ccsync/|; s|/etc/ccsync/|$etc/ccsync/|"
    [[ $etc == /etc ]] || edits+="; s|^ExecStart=.*slurm-sync|& --config $etc/ccsync/slurm-sync.toml|"
    mkdir -p "$destdir$2"
    sed "$edits" "packaging/$1" >"$destdir$2/$1"
}

install -D -m 755 -t "$destdir$prefix/bin" "$built/ccsync" "$built/slurm-sync" "$built/slurm-sync-prolog"
install -D -m 644 -t "$destdir$prefix/lib/ccsync" "$built/libccsync.so"
install -D -m 755 -t "$destdir$prefix/lib/ccsync" "$built/ccsync-affinity"
for unit in slurm-sync.service ccsync-notify.service ccsync-notify.timer; do
    adapted "$unit" "$prefix/lib/systemd/system"
done
[[ -e $destdir$etc/ccsync/slurm-sync.toml ]] || adapted slurm-sync.toml "$etc/ccsync"
[[ -e $destdir$etc/condor/config.d/50-ccsync.conf ]] || adapted 50-ccsync.conf "$etc/condor/config.d"
mkdir -p "$destdir$prefix/share"
cp -R --no-preserve=mode,ownership "$share/." "$destdir$prefix/share"

# A startd that has missed ccsync-affinity says that jobs are not pinned, until it reads its configuration again.
if [[ -z $destdir ]] && condor_config_val -subsystem STARTD StartersPinJobs >/dev/null 2>&1; then
    condor_reconfig -daemon startd >/dev/null || true
fi
