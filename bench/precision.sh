#!/bin/sh
# Usage: bench/precision.sh FERRY train ...
# The mean accuracy of a run on the simulated NPU over five seeds, in f32 and in f16. It fails if f16
# is half a point worse.
set -eu

results=$(mktemp)
trap 'rm -f "$results" "$results.json" "$results.log"' EXIT

for type in f32 f16; do
    for seed in 0 1 2 3 4; do
        "$@" --seed $seed --precision $type --device-option simnpu.type=$type --json \
            >"$results.json" 2>"$results.log" || { cat "$results.log" >&2 && exit 1; }
        jq -r --arg type $type '"\($type) \(.accuracy) \(.bytes_per_step.internal)"' \
            "$results.json" >>"$results"
    done
done

awk '{ percent[$1] += 100 * $2 / 5; bytes[$1] = $3 }
    END {
        printf "f32: %.2f%%, %d internal bytes\n", percent["f32"], bytes["f32"]
        printf "f16: %.2f%%, %d internal bytes\n", percent["f16"], bytes["f16"]
        exit !(percent["f32"] > 0 && percent["f16"] > percent["f32"] - 0.5)
    }' "$results"
