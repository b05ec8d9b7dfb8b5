#!/bin/bash
# Starts a Slurm cluster of 14 nodes, inside enter.sh. Its logs and pid files are in /lab/log.
#
#   slurm.sh plain|accounting|one-node [LINES FOR slurm.conf]
#
# one-node has only this machine, with its true hardware.
# /lab/topology replaces the nodes' hwloc topology, and /lab/gres is added to gres.conf.
set -euo pipefail
log=/lab/log

await() {
    for _ in $(seq 480); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.25
    done
    echo "gave up waiting for: $*" >&2
    exit 1
}

# With 127.0.0.1 alone, getaddrinfo(AI_ADDRCONFIG) finds no IPv4.
ip addr add 127.0.1.1/8 dev lo
echo 127.0.1.1 ctl n0{1..4} c01 s01 g0{1..8} >>/etc/hosts
mkdir -p /run/munge /var/spool/slurm
mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file $log/munged.log --pid-file $log/munged.pid --seed-file /run/munge/seed

smt='Sockets=2 CoresPerSocket=4 ThreadsPerCore=2'
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=lab
SlurmctldHost=node01(ctl)
SlurmUser=root
StateSaveLocation=/var/spool/slurm
SlurmctldPidFile=$log/slurmctld.pid
SlurmctldLogFile=$log/slurmctld.log
SlurmdSpoolDir=/var/spool/slurmd-%n
SlurmdPidFile=$log/%n.pid
SlurmdLogFile=$log/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
JobCompType=jobcomp/filetxt
JobCompLoc=$log/jobcomp.log
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AuthInfo=cred_expire=10
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
GresTypes=gpu,shard
NodeName=DEFAULT RealMemory=16000
NodeName=n[01-04] Port=17001-17004 CPUs=16 $smt
NodeName=c01 Port=17005 CPUs=8 $smt
NodeName=s01 Port=17006 CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=1
NodeName=g[01-02,04,06-08] Port=17011-17016 CPUs=16 $smt Gres=gpu:a100:4
NodeName=g03 Port=17017 CPUs=16 $smt Gres=gpu:a100:2,gpu:v100:2
NodeName=g05 Port=17018 CPUs=16 $smt Gres=gpu:t4:3,shard:12
PartitionName=batch Nodes=n[01-04],c01,s01 Default=YES PriorityTier=1
PartitionName=gpu Nodes=g[01-08]
PartitionName=urgent Nodes=n[01-04] PriorityTier=9
PartitionName=secret Nodes=n[01-04] Hidden=YES PriorityTier=1
CONF
# Slurm only needs the device files to exist.
cat >/etc/slurm/gres.conf <<'CONF'
NodeName=g[01-02,04,06-08] Name=gpu Type=a100 File=/dev/nvidia[0-3]
NodeName=g03 Name=gpu Type=a100 File=/dev/nvidia[0-1]
NodeName=g03 Name=gpu Type=v100 File=/dev/nvidia[2-3]
NodeName=g05 Name=gpu Type=t4 File=/dev/nvidia[0-2]
NodeName=g05 Name=shard Count=12
CONF
[[ ! -e /lab/gres ]] || cat /lab/gres >>/etc/slurm/gres.conf
# Old releases cannot switch the plugin off, but leave v1 idle when nothing uses it.
case $(slurmd -V) in
    *' 2'[0-3].*) echo CgroupPlugin=cgroup/v1 ;;
    *) echo CgroupPlugin=disabled ;;
esac >/etc/slurm/cgroup.conf

if [[ $1 == one-node ]]; then
    sed -i -E '/^(NodeName|PartitionName|GresTypes)/d; s/^SlurmUser=.*/SlurmUser=slurm/' /etc/slurm/slurm.conf
    slurmd -C | sed -n '1s/$/ NodeAddr=ctl/p' >>/etc/slurm/slurm.conf
    echo 'PartitionName=batch Nodes=node01 Default=YES' >>/etc/slurm/slurm.conf
    rm /etc/slurm/gres.conf
    chown slurm /var/spool/slurm
fi
if [[ $1 == accounting ]]; then
    install -d -o mysql /run/mysqld /run/db
    mariadb-install-db --user=mysql --datadir=/run/db --skip-test-db >$log/mariadb.log 2>&1
    mariadbd --no-defaults --user=mysql --datadir=/run/db --skip-grant-tables --bind-address=127.0.0.1 \
        --socket=/run/mysqld/mysqld.sock >>$log/mariadb.log 2>&1 &
    await mariadb --socket=/run/mysqld/mysqld.sock -e 'select 1'
    install -m 600 /dev/null /etc/slurm/slurmdbd.conf
    printf '%s\n' DbdHost=node01 DbdAddr=ctl SlurmUser=root StorageType=accounting_storage/mysql StorageUser=root \
        StorageHost=127.0.0.1 PidFile=$log/slurmdbd.pid LogFile=$log/slurmdbd.log >/etc/slurm/slurmdbd.conf
    printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=ctl \
        AccountingStorageTRES=gres/gpu >>/etc/slurm/slurm.conf
    LD_LIBRARY_PATH=/opt/mariadb-client slurmdbd
    await sacctmgr -n list cluster
    sacctmgr -i add cluster lab
    sacctmgr -i add account physics
    sacctmgr -i add user alice,bob account=physics
fi
printf '%s\n' "${2-}" >>/etc/slurm/slurm.conf

slurmctld -i
await sinfo
for node in $(sinfo -hN -o %N | sort -u); do
    mkdir "/var/spool/slurmd-$node"
    # OS processors n and n + 8 share a core, as on most x86 servers.
    topology='pack:2 core:4 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)'
    [[ ! -e /lab/topology ]] || topology=$(</lab/topology)
    [[ $node != s01 ]] || topology='pack:2 core:4 pu:1'
    if [[ $1 == one-node ]]; then
        slurmd -N "$node"
    else
        HWLOC_SYNTHETIC=$topology slurmd -N "$node"
    fi
done
all_idle() { [[ $(sinfo -hN -o %t | sort -u) == idle ]]; }
await all_idle
