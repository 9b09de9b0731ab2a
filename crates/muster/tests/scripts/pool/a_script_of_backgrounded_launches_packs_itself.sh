#!/bin/bash
. "${0%/*}/../lib/pool.sh"

start 'NodeName=n[1-2] CPUs=2'
m link links > /dev/null
export PATH=$PWD/links:$PATH SLURM_JOB_ID=9 SLURM_JOB_NODELIST='outer[1-9]' SLURM_NTASKS=90
srun --exclusive -n 2 ./gate a &
begun a
srun --exclusive -n 2 ./gate b &
begun b
mpirun -np 3 sh -c 'echo $MUSTER_JOB_HOSTS' > hosts &
soon is 3 pending
same "n1 0-1 n2 0-1" "$(m jobs --json 1 2 | json '*(job["nodes"][0][key] for job in it["jobs"] for key in ["name", "cpus"])')"
touch a.open b.open
wait
same "3 n1:2,n2:1" "$(uniq -c hosts | xargs)"
srun -o 'out.%j' true; srun -o 'out.%j' true
same 2 "$(compgen -G 'out.*' | wc -l)"
same 4 "$(mpiexec hostname | wc -l)"
