#!/bin/sh
# Prints one line with this node's processors, memory and GPUs, for `ccsync cockpit-config` and `ccsync gpu-map`.
# It reads /sys and /proc, which show the whole node to a job that has only a part of it.
set -u
PATH=$PATH:/usr/sbin:/sbin:/usr/local/sbin
words() { tr -cs 'A-Za-z0-9().@+-' _; }

# Arm and POWER have no "model name" in cpuinfo.
processor_name() {
    {
        sed -n 's/^model name[^:]*: *//p' /proc/cpuinfo
        LC_ALL=C lscpu 2>/dev/null | sed -n 's/^ *Model name: *//p'
        sed -n 's/^cpu[[:space:]]*: *//p' /proc/cpuinfo
        uname -m
    } | grep '[A-Za-z0-9]' | sed -n 1p
}

# Slurm's devices in the order of its indices. slurmd -G only prints them, and starts no daemon.
slurms_devices() {
    # A node without a slurm.conf of its own has the controller's here.
    [ ! -r /run/slurm/conf/slurm.conf ] || export SLURM_CONF="${SLURM_CONF:-/run/slurm/conf/slurm.conf}"
    timeout 60 slurmd -G ${SLURMD_NODENAME:+-N "$SLURMD_NODENAME"} </dev/null 2>&1 |
        sed -n 's/.*Gres Name=\([^ ]*\) .* File=\([^ ]*\).*/ gres=\1,\2/p' | tr -d '\n'
}

line="ccsync-probe host=$(uname -n) node=${SLURMD_NODENAME-}"
line="$line model=$(processor_name | words)"
line="$line memory=$(awk '$1 == "MemTotal:" { print $2 }' /proc/meminfo)"

for cpu in /sys/devices/system/cpu/cpu[0-9]*; do
    # One that is offline has no topology.
    [ -r "$cpu/topology/thread_siblings_list" ] || continue
    read -r socket <"$cpu/topology/physical_package_id"
    # The shell's read takes a byte at a time, for which this file has nothing.
    threads=$(cat "$cpu/topology/thread_siblings_list")
    domain=0
    for node in "$cpu"/node[0-9]*; do
        [ ! -e "$node" ] || domain=${node##*/node}
    done
    line="$line cpu=${cpu##*/cpu}/$socket/$domain/${threads%%[,-]*}"
done

for device in /sys/bus/pci/devices/*; do
    # A virtual function is a part of a card.
    if [ ! -r "$device/class" ] || [ -e "$device/physfn" ]; then continue; fi
    read -r class <"$device/class"
    read -r vendor <"$device/vendor"
    address=${device##*/}
    case $vendor/$class in
        0x10de/0x03*)
            about="/proc/driver/nvidia/gpus/$address/information"
            model=$(sed -n 's/^Model:[[:space:]]*//p' "$about" 2>/dev/null | words)
            minor=$(sed -n 's/^Device Minor:[[:space:]]*//p' "$about" 2>/dev/null)
            line="$line gpu=$address/nvidia/$model${minor:+ device=$address,/dev/nvidia$minor}"
            ;;
        0x1002/0x03* | 0x1002/0x12*)
            model=$(words 2>/dev/null <"$device/product_name")
            line="$line gpu=$address/amd/$model"
            for file in "$device"/drm/card* "$device"/drm/renderD*; do
                [ ! -e "$file" ] || line="$line device=$address,/dev/dri/${file##*/}"
            done
            ;;
    esac
done

case $line in *' gpu='*) line="$line$(slurms_devices)" ;; esac
case $line in */amd/*) ldconfig -p 2>/dev/null | grep -q librocm_smi64 || line="$line rocm=missing" ;; esac

# The length shows a line that was cut, or mixed with another node's.
echo "$line end=$(printf %s "$line" | wc -c | tr -d ' ')"
