#!/bin/bash
. "${0%/*}/../lib/pool.sh"

        start 'NodeName=n[1-3] CPUs=2'
        export SLURM_JOB_ID=9 SLURM_JOB_NODELIST='outer[1-9]'
        cat > job.sh <<'JOB'
            echo "outer: ${SLURM_JOB_NODELIST:-none}"
            $MUSTER srun -n 4 sh -c 'echo $SLURMD_NODENAME' | sort | xargs
            $MUSTER mpirun sh -c 'echo $MUSTER_SIZE' | xargs
            $MUSTER run --pool -n 1 echo inner
            $MUSTER mpirun --host n3 true 2>&1
            $MUSTER wait 2>&1
            $MUSTER mpirun ./gate left &
            until [ -e left.pid ]; do sleep 0.02; done
JOB
        submit -n 4 --script sh job.sh
        m wait
        same "outer: none|n1 n1 n2 n2|4 4 4 4|inner|muster: n3 is not among the nodes of the job around this launch|muster: job 1 would wait for itself; name the other jobs" \
            "$(m logs 1 | head -6 | paste -sd '|')"
        gone "$(cat left.pid)"
        same "1 completed" "$(m jobs | tail -1)"
