#!/usr/bin/env bash
#SBATCH --ntasks=64 --cpus-per-task=1 --mem-per-cpu=2G --time=12:00:00
# Runs one tokext command with a Dask worker for each task of the job. From the project's folder:
#   sbatch slurm.sh tokenize hindi --method add hindi-data
# Dask has no login. On a shared network, set up its TLS, or other users can run code as you.
set -euo pipefail
host=$(hostname)
port=${DASK_PORT:-8786}
no_dashboard=(--no-dashboard --dashboard-address 127.0.0.1:0)
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT

dask scheduler --host "$host" --port "$port" "${no_dashboard[@]}" &
RAYON_NUM_THREADS=1 srun dask worker "tcp://$host:$port" --nthreads 1 --death-timeout 120 "${no_dashboard[@]}" &
tokext "$@" "dask.scheduler=tcp://$host:$port"
