#!/bin/bash
# Trains with one rank on each host, and goes on from its checkpoint after pre-emption or the time limit.
#
#   sbatch --nodes 4 train.sbatch --recipe mine.toml --out runs/mine --mesh fsdp=-1
#
# The arguments are those of `shoal train`. All hosts must see this folder, and one home folder for the key.
# Add --trusted-network where nobody else can reach the hosts.

#SBATCH --job-name=shoal
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120

srun --cpu-bind=none shoal train --set join_timeout=120 "$@"
status=$?

# 143: it was sent SIGTERM, and has saved. A job that Slurm has cancelled or requeued is no longer running.
if ((status == 143)) && [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
