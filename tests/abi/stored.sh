#!/bin/bash
# Usage: tests/abi/stored.sh make|open FERRY FOLDER
# Makes a folder of files as users store them, or opens each file in one. The folder has its own
# models, data and flags, so no later change to this script or to other tests can alter them.
set -euo pipefail

ferry=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "test-abi: $*" >&2
    exit 1
}

# run COMMAND FLAGS MORE...: its JSON.
run() {
    local flags
    read -ra flags <<<"$2"
    "$ferry" "$1" "${flags[@]}" "${@:3}" --json 2>"$work/log" || fail "ferry $*: $(cat "$work/log")"
}

# The flags that train a model of tests/onnx/families.
imported() {
    echo "$1.script.onnx --data $1.x.npy --labels $1.labels.npy --batch 4"
}

make_files() {
    mkdir "$1"
    cp tests/onnx/families/{mlp,mobilenet,transformer}.{script.onnx,x.npy,labels.npy} "$1"
    cp tests/onnx/tuning/tied.onnx "$1"
    cd "$1"
    seq 10 | awk '{ print $1 % 5 "," $1 * $1 % 5 }' >tokens.csv
    cat >checkpoints.txt <<END
divnet divnet --optimizer sgd --lr 0.5 --seed 5
mobilenet $(imported mobilenet) --optimizer momentum --lr 0.05
frozen $(imported mobilenet) --train head.* --optimizer lion --lr 0.01
transformer $(imported transformer) --train +summary,+position --optimizer adamw --lr 0.02 --weight-decay 0.1
scaled $(imported mlp) --optimizer adam --lr 0.05 --precision f16 --no-shuffle
dropout tied.onnx --data tokens.csv --label-column 2 --loss-input logits --batch 4 --lr 0.1
END
    cat >tables.txt <<END
divnet divnet
dscnn dscnn
llama llama
mobilenet $(imported mobilenet)
END
    while read -r name flags; do
        run train "$flags" --devices cpu --steps 3 --checkpoint "$name.checkpoint" \
            --output "$name.safetensors" >/dev/null
        {
            run train "$flags" --devices cpu --steps 7 | jq '.losses[3:][]'
            run train "$flags" --devices cpu --steps 1 --weights "$name.safetensors" | jq '.losses[]'
        } >"$name.losses"
    done <checkpoints.txt
    while read -r name flags; do
        run plan "$flags" --devices simnpu,cpu --black-list 'matmul_grad,relu,adam*,momentum' \
            --write-assignment "$name.table" >/dev/null
    done <tables.txt
}

# Each node that a table names, with its device.
pins() {
    awk '$1 == "node" { print $2, $3 }' "$1" | sort -u
}

open_files() {
    cd "$1"
    while read -r name flags; do
        for devices in cpu simnpu,cpu; do
            cp "$name.checkpoint" "$work/run"
            {
                run train "$flags" --devices $devices --steps 7 --checkpoint "$work/run" --resume
                run train "$flags" --devices $devices --steps 1 --weights "$name.safetensors"
            } | jq '.losses[]' | paste "$name.losses" - >"$work/pairs"
            awk '!(NF == 2 && ($2 / $1 - 1) ^ 2 < 1e-8) { wrong = 1 } END { exit wrong || NR != 5 }' \
                "$work/pairs" || fail "$1/$name had the left losses, and has: $(cat "$work/pairs")"
        done
    done <checkpoints.txt
    while read -r name flags; do
        run plan "$flags" --devices simnpu,cpu --assign "$name.table" \
            --write-assignment "$work/table" >/dev/null
        lost=$(comm -23 <(pins "$name.table") <(pins "$work/table"))
        [[ -z $lost && -n $(pins "$name.table") ]] || fail "$1/$name.table loses these pins: $lost"
    done <tables.txt
}

"$1_files" "$3"
