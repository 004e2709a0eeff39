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

# A requeued job must resume, even if the first was told to restart.
arguments=()
for argument in "$@"; do
    if [ "$argument" != --restart ] || [ "${SLURM_RESTART_COUNT:-0}" -eq 0 ]; then
        arguments+=("$argument")
    fi
done

srun foveal "${arguments[@]}"
status=$?
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
