#!/bin/bash
# Usage: tests/abi/interface.sh BUILD
# Prints the names that users rely on, one on each line, as the build keeps them today.
set -euo pipefail

ferry=$1/ferry
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# keys STATUS COMMAND ARGUMENT...: each key of its JSON, and the type of each that is not null.
keys() {
    local status=0
    "$ferry" "${@:2}" --json >"$work/json" 2>"$work/log" || status=$?
    if [[ $status != "$1" || ! -s $work/json ]]; then
        echo "test-abi: ferry ${*:2} gave $status: $(cat "$work/log")" >&2
        exit 1
    fi
    jq --raw-output --arg command "$2" '
        paths as $path | ($path | map(if type == "number" then "[]" else ".\(.)" end) | add) as $key
        | "json \($command) \($key)" + ("", (getpath($path) | values | " is \(type)"))' "$work/json"
}

json_keys() {
    local onnx=tests/onnx/families/mlp
    local split=('--devices=simnpu,cpu' --black-list momentum)
    local table=("$onnx.script.onnx" --data "$onnx.x.npy" --labels "$work/words")
    local rows
    keys 0 run "$onnx.script.onnx" --input "$onnx.x.npy" --output-dir "$work" --devices cpu
    rows=$(jq '.outputs[0].shape[0]' "$work/json")
    seq "$rows" | awk '{ print $1 % 2 ? "odd" : "even" }' >"$work/words"
    keys 0 devices --plugin "$work/absent.so"
    keys 0 plan divnet "${split[@]}"
    keys 0 plan llama "${split[@]}" --device-option simnpu.dense=1 --batch 1
    keys 0 train "${table[@]}" "${split[@]}" --test-data "$onnx.x.npy" --test-labels "$work/words" \
        --fetch logits
    keys 0 bench divnet "${split[@]}" --seconds 0.01
    keys 1 check divnet "${split[@]}" --device-option simnpu.wrong=matmul
    keys 1 conform simnpu --case relu --case complex_mul --device-option simnpu.wrong=relu
}

simnpu_options() {
    local option
    for option in ops=add,mul mode={node,fused,segment} schedule={eager,lazy,random:1} dense=1 \
        align=64 unified=1 type={f16,f32} memory=64M bandwidth=1G latency_us=10 wrong=add fail=9999; do
        if "$ferry" plan divnet --devices simnpu --device-option "simnpu.$option" >/dev/null; then
            echo "option simnpu.$option"
        fi
    done
}

# A checkpoint holds exactly its model's variables. Most of these models are too large to keep one.
variables_of_models() {
    local model sum
    for model in $(packaging/help.sh "$ferry" | awk '$1 == "model" { print $2 }'); do
        sum=$("$ferry" plan "$model" --devices cpu --batch 2 --json |
            jq --compact-output '[.state[] | [.name, .type, .shape, .trained]] | sort' | cksum)
        echo "model $model, whose variables have the checksum ${sum% *}"
    done
}

{
    tests/abi/names.sh include
    packaging/help.sh "$ferry" | awk -F '\t' '
        $1 == "flag" { print "flag", $2, $4, ($5 ? "with a value" : "alone") }
        $1 == "flag" && $5 ~ /\|/ {
            for (at = split($5, words, "|"); at; at--) print "flag", $2, $4, words[at]
        }'
    tests/abi/variables.sh | sed 's/^/variable /'
    json_keys
    simnpu_options
    variables_of_models
    "$1/abi/list_ops"
} | LC_ALL=C sort -u
