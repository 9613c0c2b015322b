#!/bin/bash
# Schedules, groups, smoothing and class weights, through the command. tests/data/make_recipes.py has PyTorch's side.
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap '[[ $? == 0 ]] || cat errors >&2; rm -rf "$folder"' EXIT
cp tests/data/recipes/* "$folder"
cd "$folder"

fail() {
    echo "test_recipes: $*" >&2
    exit 1
}

# with_flags COMMAND LABELS [FLAG...]
with_flags() {
    "$ferry" "$1" model.onnx --data x.npy --labels "$2.npy" --test-data x.npy --test-labels "$2.npy" --batch 8 \
        --no-shuffle --devices cpu --threads 1 --json "${@:3}" 2>errors
}

# matches LOSSES FLAG...
matches() {
    with_flags train "${@:2}" --steps 12 >run
    jq --exit-status --argjson wanted "$1" '[.losses + [.test_loss], $wanted] | transpose
        | all(.[0] - .[1] | fabs < 2e-6)' run >/dev/null || fail "${*:2} gives $(jq -c '[.losses, .test_loss]' run), not $1"
}

while IFS=';' read -r optimizer_words loss_words losses; do
    read -ra optimizer <<<"$optimizer_words"
    read -ra loss <<<"$loss_words"
    rm -f whole broken
    matches "$losses" "${loss[@]}" "${optimizer[@]}" --checkpoint whole
    matches "$losses" "${loss[@]}" "${optimizer[@]}" --devices simnpu,cpu --black-list sgd,adamw,log_softmax

    # The first five steps do not depend on the schedule's length, and the optimizer's flags need no repeating.
    with_flags train "${loss[@]}" "${optimizer[@]}" --steps 5 --checkpoint broken >/dev/null
    with_flags train "${loss[@]}" --steps 12 --checkpoint broken --resume >/dev/null
    cmp whole broken || fail "a resume of ${optimizer[*]} ${loss[*]} ends otherwise"
done <cases.txt

# refused WORDS FLAG...
refused() {
    ! with_flags train hard "${@:2}" >/dev/null || fail "${*:2} is taken"
    grep -qF -- "$1" errors || fail "${*:2} does not say '$1'"
}

with_flags train hard --label-smoothing 0.1 --checkpoint smooth >/dev/null
refused "with --label-smoothing 0.1" --checkpoint smooth --resume
refused "--class-weights" --label-smoothing 0.1 --class-weights balanced --checkpoint smooth --resume
refused "2 class weights, but the model has 3" --class-weights 1,2
refused "not negative" --class-weights 1,-2,1
refused "from 0 to 1" --label-smoothing 10
refused "need the loss cross_entropy" --loss mse --label-smoothing 0.1
refused "'bias' matches no trained parameter" --lr bias=0.1
refused "adam has no use for --momentum" --momentum 0.5
