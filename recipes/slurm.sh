#!/bin/bash
# Trains under Slurm, with one process for each GPU. Options given to sbatch override the lines below.
#
#     sbatch --nodes=2 recipes/slurm.sh recipe.yaml [KEY=VALUE ...] [--restart]
#
#SBATCH --job-name=glotta
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append

export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # some releases of srun do not inherit --cpus-per-task
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}  # jobs may share a node

# Ten minutes before the time limit, the processes are asked to finish their step and save.
out_of_time=false
trap 'out_of_time=true; echo "The time limit is near." >&2; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%l) =~ ^1?[0-9]:[0-9]{2}$ ]]; then
    echo "The time limit is under 20 minutes, so the job runs up to it and is not requeued." >&2
    trap '' USR1  # it would stop the job before it got anywhere, each time
fi

if ((SLURM_RESTART_COUNT)); then  # a requeued job continues
    for argument; do
        shift
        [ "$argument" = --restart ] || set -- "$@" "$argument"
    done
fi

srun --distribution=block --kill-on-bad-exit bash -c '
    export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS
    export LOCAL_RANK=$SLURM_LOCALID LOCAL_WORLD_SIZE=$((SLURM_NTASKS / SLURM_NNODES))
    trap : TERM  # glotta gets the signal too, and is waited for
    glotta train "$@"
    status=$?
    [ $status = 75 ] && scontrol requeue "$SLURM_JOB_ID" 2>/dev/null  # it has lowered its micro-batch; each task asks
    exit $status' glotta "$@" &

wait $!
status=$?
if $out_of_time; then
    wait $!  # the signal ended the first wait
    status=$?
    [ $status = 0 ] || scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
