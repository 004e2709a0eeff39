#!/usr/bin/env bash
# Usage: sbatch examples/sweep.sbatch --config=centernet --config.data.path=DIR
# Then:  foveal compare runs/sweep/*
#SBATCH --job-name=foveal-sweep
#SBATCH --array=0-2
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

key=optimizer.learning_rate
values=(3e-4 1e-3 3e-3)  # One for each index of --array.
value=${values[$SLURM_ARRAY_TASK_ID]}

# A requeued job must resume, even if the first was told to restart.
arguments=()
for argument in "$@"; do
    if [ "$argument" != --restart ] || [ "${SLURM_RESTART_COUNT:-0}" -eq 0 ]; then
        arguments+=("$argument")
    fi
done

srun foveal "${arguments[@]}" "--config.$key=$value" "--workdir=runs/sweep/$value"
status=$?
if [ "$status" -eq 75 ]; then  # It saved before the time limit.
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
