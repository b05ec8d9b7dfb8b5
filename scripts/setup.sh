#!/bin/bash
# Installs the Debian packages that a purpose needs, unless they are there.
#
#   setup.sh build|test
set -euo pipefail

packages=(g++ libclang-dev)
[[ $1 == build ]] || packages+=(mmdebstrap debian-archive-keyring util-linux hostname shellcheck)

if ! command -v dpkg-query >/dev/null; then
    echo "this is not Debian, so see to these yourself: ${packages[*]}" >&2
    exit 0
fi
missing=()
for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0
[[ $EUID == 0 ]] || { echo "this needs root once: sudo apt-get install ${missing[*]}" >&2; exit 77; }
apt-get update -qq || echo "some package lists are out of date; trying with those" >&2
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
