#!/usr/bin/env bash
# The paper's English-German run on eight GPUs: scripts/wmt14.sh base|big [more flags for train]
# Run it again to resume. For another number of GPUs, change num_processes: the updates stay the same.
set -euo pipefail
preset=${1:?give base or big}
accelerate launch --config_file "$(dirname "$0")/eight_gpus.yaml" -m vanilla_transformer train \
    --data wmt/wmt14 --data-config de-en --source en --target de \
    --preset "$preset" --output "runs/wmt14-$preset" --test "${@:2}"
