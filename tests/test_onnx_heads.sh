#!/bin/bash
# New heads, and losses that a model computes, give PyTorch's losses. usage: test_onnx_heads.sh BUILD
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp tests/onnx/heads/* "$folder"
cd "$folder"

fail() {
    echo "test_onnx_heads: $*" >&2
    exit 1
}

# train MODEL FLAG...
train() {
    "$ferry" train "$1.onnx" --no-shuffle --optimizer sgd --lr 0.2 --batch 6 --devices cpu \
        --threads 1 --json "${@:2}" >output 2>errors
}

says() {
    grep -qF -- "$1" errors || fail "no '$1' in: $(cat errors)"
}

# has NAME FIRST LIST: the list in the output has PyTorch's losses, from this step on.
has() {
    jq -e --arg line "$(grep "^$1 " losses.txt)" --argjson first "$2" "$3"' as $got
        | [$got, ($line | split(" ")[$first:][:$got | length] | map(tonumber))] | transpose
        | length > 0 and all(.[0] / .[1] - 1 | fabs < 1e-5)' output >/dev/null ||
        fail "$(jq -c "$3" output) are not the losses $(grep "^$1 " losses.txt)"
}

# trains LOSSES MODEL FLAG...
trains() {
    train "${@:2}" --steps 3 || fail "$*: $(cat errors)"
    has "$1" 1 .losses
}

# plans CONDITION MODEL FLAG...
plans() {
    "$ferry" plan "$2.onnx" --optimizer sgd --batch 6 --devices cpu --threads 1 --json "${@:3}" >output
    jq -e "$1" output >/dev/null || fail "not $1 in the plan of ${*:2}"
}

# stops WORDS MODEL FLAG...
stops() {
    ! train "${@:2}" --steps 3 || fail "$* did not stop"
    says "$1"
}

# ---- Heads ----

# gets_head MODEL DATA...: the saved model then goes on from where the run ended.
gets_head() {
    local name=${1%.*}
    trains "$name" "$@" --labels labels.npy --classes 3 --weights "$name.safetensors" --output saved.onnx
    cp errors first
    train saved "${@:2}" --labels labels.npy --steps 1 || fail "$1: $(cat errors)"
    has "$name" 4 .losses
    train saved "${@:2}" --labels labels.npy --steps 1 --classes 4 || fail "$1: $(cat errors)"
    ! grep -q "has no head" errors || fail "$1 got a second head"
    mv first errors
}

for name in squeezed squeezed.newer viewed slim flat; do
    gets_head $name --data x.npy
    ! grep -q "has no head" errors || fail "$name kept its old head"
done
for name in maps features hidden; do
    gets_head $name --data x.npy
    says "has no head"
done
text=(--data ids.npy --data attention_mask.npy)
for name in encoder encoder.newer; do
    gets_head $name "${text[@]}"
    says "on the mean of 'states' under 'attention_mask'"
done
stops "'padding_mask' may mark the tokens or the padding" doubtful "${text[@]}" --labels labels.npy --classes 3
stops "holds probabilities" probabilities --data x.npy --labels labels.npy --classes 3

# A quantised convolution gives way to one in floats, of 4 inputs and a bias for each class.
for name in squeezed.qdq squeezed.qop; do
    train $name --data x.npy --labels labels.npy --classes 3 --steps 9 --output saved.onnx || fail "$(cat errors)"
    jq -e '.losses[8] < .losses[0]' output >/dev/null || fail "$name did not learn"
    plans '.trained_parameters == 15' saved
done

set -- encoder "${text[@]}" --labels labels.npy --classes 3 --checkpoint run
train "$@" --weights encoder.safetensors --steps 1
train "$@" --resume --steps 3 || fail "$(cat errors)"
has encoder 2 .losses

# ---- Losses of the model's own ----

tasks=(tasks --loss model --data x.npy --data labels.npy --data target.npy)
trains tasks "${tasks[@]}" --test-data x.npy --test-data labels.npy --test-data target.npy
has tasks 4 '[.test_loss]'
jq -e '.accuracy == null' output >/dev/null || fail "a loss alone has an accuracy"
trains tasks tasks --loss model --data x.npy --data target.npy --labels labels.npy --fetch guess
trains tasks "${tasks[@]}" --devices simnpu,cpu --black-list sgd
trains classify classify --loss model --data x.npy --labels labels.npy
trains contrast contrast --loss model --data x.npy
stops "no input left for the labels" contrast --loss model --data x.npy --labels labels.npy
stops "computes no loss" viewed --loss model --data x.npy
stops "must be one real number" "${tasks[@]}" --loss-input scores

plans '.cached_bytes > 0' "${tasks[@]}" --freeze 'stem.*'
trains tasks_frozen "${tasks[@]}" --freeze 'stem.*'
trains tasks_frozen "${tasks[@]}" --freeze 'stem.*' --no-cache

rm run
set -- "${tasks[@]}" --validation 0.3 --batch 3
train "$@" --epochs 3 --keep-best || fail "$(cat errors)"
whole=$(jq -c '[.epochs[] | .validation_loss]' output)
[[ $whole != *null* ]] || fail "the validation losses are $whole"
train "$@" --steps 3 --keep-best --checkpoint run
train "$@" --epochs 3 --keep-best --checkpoint run --resume || fail "$(cat errors)"
[[ $(jq -c '[.epochs[] | .validation_loss]' output) == "$whole" ]] || fail "a resume changed the losses"

# A batch is split where the loss is proved to be a mean or a sum over its rows, and nowhere else.
stops "with one row at a time" "${tasks[@]}" --memory cpu=1K
least=$(grep -o 'at least [0-9]*' errors | cut -d ' ' -f 3)
for limit in "$least" $((least + 1500)); do
    plans '.parts > 1' "${tasks[@]}" --memory "cpu=$limit"
    trains tasks "${tasks[@]}" --memory "cpu=$limit"
done
stops "mixes rows" contrast --loss model --data x.npy --memory cpu=1K
stops "mixes rows" classify --loss model --data x.npy --labels labels.npy --memory cpu=1K
stops "mixes rows" contrast.single --loss model --data x.npy
# The model's own loss does not take -1 for the last class.
printf '%s\n' 0 1 2 -1 1 2 >negative.csv
stops "it must be 0 to 2" classify --loss model --data x.npy --labels negative.csv --header no
echo "test_onnx_heads: passed"
