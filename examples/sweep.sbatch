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

srun foveal "$@" "--config.$key=$value" "--workdir=runs/sweep/$value"
status=$?
if [ "$status" -eq 75 ]; then  # It saved before the time limit.
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
