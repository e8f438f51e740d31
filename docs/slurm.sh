#!/usr/bin/env bash
#SBATCH --job-name=coevo
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
# Starts Ray on every node of the allocation, and runs `coevo ARGUMENTS --ray ADDRESS` on the first.
# Submit it from an environment that has coevo, a Ray with `ray symmetric-run`, and the models' keys.
set -euo pipefail

# Slurm runs this script on the first node, which becomes Ray's head.
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
address="$head:$((20000 + SLURM_JOB_ID % 10000))"
RAY_AUTH_TOKEN=$(python3 -c "import secrets; print(secrets.token_hex())")
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
# With the first alone, the head still reports that its statistics are off.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere
# Ray's own 30 seconds are too few where Python is loaded from a shared disk.
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=${RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT:-300}

# `ray symmetric-run` runs its command on the head once every node has joined. That command only reports so, and
# coevo runs from here: `symmetric-run` does not wait for its command after SIGTERM, and exits with 0 if Ray cannot start.
scratch=$(mktemp -d)
nodes=$SLURM_JOB_NUM_NODES
srun --nodes="$nodes" --ntasks="$nodes" --no-kill --kill-on-bad-exit=0 \
    ray symmetric-run --address "$address" --min-nodes "$nodes" -- \
    sh -c 'touch "$0" && exec sleep infinity' "$scratch/ready" &
cluster=$!
until [ -e "$scratch/ready" ]; do
    if ! kill -0 "$cluster" 2>/dev/null; then
        echo "Ray did not start at $address; its own output above says why." >&2
        rm -r "$scratch"
        exit 1
    fi
    sleep 1
done
rm -r "$scratch"

# Slurm ends the nodes' processes when this one ends.
exec coevo "$@" --ray "$address"
