#!/bin/sh
#SBATCH --job-name=hello
#SBATCH --ntasks=2
#SBATCH --time=5
#SBATCH --output=hello.out
srun ./hello
