#!/bin/bash
# Stands in for `systemctl enable --now NAME`, since no systemd runs in the rig. It starts the unit's
# command with the unit's user, directory and environment, and leaves out its sandbox.
set -euo pipefail
[[ $1 == enable && $2 == --now ]] || exit 1

unit=/etc/systemd/system/$3.service
[[ -f $unit ]] || unit=/usr/lib/systemd/system/$3.service
setting() { sed -n "s/^$1=//p" "$unit"; }

user=$(setting User)
state=$(setting StateDirectory)
[[ -z $state ]] || install -d -m 700 -o "$user" "/var/lib/$state" "/run/$state"
cd "/$(setting WorkingDirectory)"
read -ra words <<<"$(setting Environment) $(setting ExecStart)"
setsid runuser -u "${user:-root}" -- env PATH=/usr/local/bin:/usr/bin "${words[@]}" >"/lab/log/$3.log" 2>&1 &
