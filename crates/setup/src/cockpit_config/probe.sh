#!/bin/sh
# Prints one line with this node's processors, memory and GPUs, for `ccsync cockpit-config`.
# It reads /sys and /proc, which show the whole node to a job that has only a part of it.
set -u
words() { tr -cs 'A-Za-z0-9().@+-' _; }

line="ccsync-probe host=$(uname -n) node=${SLURMD_NODENAME-}"
line="$line model=$(sed -n 's/^model name[^:]*: *//p' /proc/cpuinfo | head -n 1 | words)"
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
    case $vendor/$class in
        0x10de/0x03*)
            model=$(sed -n 's/^Model:[[:space:]]*//p' "/proc/driver/nvidia/gpus/${device##*/}/information" 2>/dev/null | words)
            line="$line gpu=${device##*/}/nvidia/$model"
            ;;
        0x1002/0x03* | 0x1002/0x12*)
            model=$(words 2>/dev/null <"$device/product_name")
            line="$line gpu=${device##*/}/amd/$model"
            ;;
    esac
done

# The length shows a line that was cut, or mixed with another node's.
echo "$line end=$(printf %s "$line" | wc -c | tr -d ' ')"
