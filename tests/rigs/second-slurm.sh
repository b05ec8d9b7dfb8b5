#!/bin/bash
# Starts a further Slurm cluster of two nodes, after slurm.sh. Its configuration is /etc/slurm/NAME/slurm.conf.
#
#   second-slurm.sh NAME
set -euo pipefail
name=$1
export SLURM_CONF=/etc/slurm/$name/slurm.conf

mkdir "/etc/slurm/$name" "/var/spool/$name"
cp /etc/slurm/cgroup.conf "/etc/slurm/$name"
sed -E -e "s/^ClusterName=.*/ClusterName=$name/; s,/var/spool/,&$name/,; s,/lab/log/,&$name-," \
    -e '/^(NodeName=[a-z]|PartitionName)/d' /etc/slurm/slurm.conf >"$SLURM_CONF"
cat >>"$SLURM_CONF" <<CONF
SlurmctldPort=6827
NodeName=n[01-02] Port=17101-17102 CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2
PartitionName=batch Nodes=n[01-02] Default=YES
CONF
if grep -q slurmdbd "$SLURM_CONF"; then
    SLURM_CONF=/etc/slurm/slurm.conf sacctmgr -i add cluster "$name"
fi
mkdir "/var/spool/$name"/{slurm,slurmd-n01,slurmd-n02}
slurmctld -i
for node in n01 n02; do
    HWLOC_SYNTHETIC='pack:2 core:4 pu:2' slurmd -N $node
done
for _ in $(seq 480); do
    [[ $(sinfo --local -hN -o %t | sort -u) != idle ]] || exit 0
    sleep 0.25
done
exit 1
