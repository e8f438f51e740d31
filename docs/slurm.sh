#!/usr/bin/env bash
#SBATCH --job-name=coevo
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
# Starts Ray on every node of the allocation, and runs `coevo ARGUMENTS --ray ADDRESS` on the first.
# Submit it from an environment that has coevo, Ray and the models' keys.
set -euo pipefail

port=$((20000 + SLURM_JOB_ID % 10000))
head=$(hostname)
address="$(hostname --ip-address | cut -d' ' -f1):$port"
RAY_AUTH_TOKEN=$(python3 -c "import secrets; print(secrets.token_hex())")
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0

srun --nodes=1 --ntasks=1 --nodelist="$head" ray start --block --head --port="$port" --include-dashboard=false &
for _ in $(seq 60); do
    ray status --address="$address" >/dev/null 2>&1 && break
    sleep 2
done
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --exclude="$head" --no-kill ray start --block --address="$address" &
fi

# Slurm ends the nodes' processes when this one ends.
exec coevo "$@" --ray "$address"
