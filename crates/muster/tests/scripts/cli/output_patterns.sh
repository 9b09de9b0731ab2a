#!/bin/bash
echo in | $MUSTER srun -n2 -J 5% -o %x.%s.%2t.%n sh -c 'cat; echo $SLURM_PROCID >&2'
