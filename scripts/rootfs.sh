#!/bin/bash
# Creates a Debian root file system with the schedulers' daemons.
#
#   rootfs.sh SUITE DIRECTORY
set -euo pipefail
suite=$1 directory=$2

[[ $EUID == 0 ]] || { echo "creating $directory needs root: try sudo" >&2; exit 77; }
packages=slurm-wlm,slurmdbd,mariadb-server,munge,mount,procps,iproute2,systemd,valgrind,nats-server
[[ $suite == bookworm ]] || packages+=,condor # Debian 12 has no HTCondor

options=()
while read -r setting; do
    options+=("--aptopt=$setting")
done < <(apt-config dump | grep -E '^Acquire::(Check-|https?::Proxy)')

rm -rf "$directory.new"
mkdir -p "$(dirname "$directory")"
mmdebstrap --variant=apt --include="$packages" "${options[@]}" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/condor/*' \
    "$suite" "$directory.new"

# slurmdbd does not start with the client library of MariaDB 11.8.9, but with that of Debian 12.
if [[ $suite != bookworm ]]; then
    mmdebstrap --variant=extract --include=libmariadb3 "${options[@]}" bookworm "$directory.new/opt/bookworm"
    mkdir "$directory.new/opt/mariadb-client"
    cp -a "$directory.new"/opt/bookworm/usr/lib/*/libmariadb.so.3* "$directory.new/opt/mariadb-client"
    rm -rf "$directory.new/opt/bookworm"
fi
mv "$directory.new" "$directory"
