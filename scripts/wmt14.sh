#!/usr/bin/env bash
# The paper's English-German run on eight GPUs: scripts/wmt14.sh base|big [more flags for train]
# Run it again to resume. For another number of GPUs, change num_processes: the updates stay the same.
# It prints two test scores: sacreBLEU's, and the compound-split one that the paper's 27.3 and 28.4 are.
set -euo pipefail
preset=${1:?give base or big}
shift
output=runs/wmt14-$preset
previous=
for word in "$@"; do
    if [[ $previous == --output ]]; then output=$word; fi
    if [[ $word == --output=* ]]; then output=${word#--output=}; fi
    previous=$word
done
data=(--data wmt/wmt14 --data-config de-en --source en --target de)
launch=(accelerate launch --config_file "$(dirname "$0")/eight_gpus.yaml" -m vanilla_transformer)

if ! python -c "import sacremoses" 2>/dev/null; then
    echo 'The last step scores as the paper did, which needs: pip install ".[moses]" in the clone' >&2
    exit 1
fi
"${launch[@]}" train "${data[@]}" --preset "$preset" --output "$output" --test "$@"
"${launch[@]}" evaluate "${data[@]}" --model "$output" --split test --tokenize compound-split
