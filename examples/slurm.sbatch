#!/usr/bin/env bash
# Usage: sbatch examples/slurm.sbatch --config=centernet --config.data.path=DIR --workdir=DIR
#SBATCH --job-name=foveal
#SBATCH --nodes=1
# JAX gives each Slurm task one GPU, so these two numbers must be equal.
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# Three minutes before the limit, every task gets SIGUSR1, saves, and exits with status 75.
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

srun foveal "$@"
status=$?
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
