#!/bin/bash
# Validation, the best weights, early stopping, the log and the plot, through the command.
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap '[[ $? == 0 ]] || cat errors >&2; rm -rf "$folder"' EXIT
cp tests/onnx/families/mlp.script.onnx "$folder/model.onnx"
cd "$folder"

fail() {
    echo "test_epochs: $*" >&2
    exit 1
}

# Sixty rows of noise, sorted by class, which a model can only learn by heart. A row starts with its number.
width=$("$ferry" plan model.onnx --devices cpu --json | jq '.state[] | select(.trained) | .shape[1]' | head -n 1)
awk -v width="$width" 'BEGIN {
    split("=1+1;1-2;é \"\"b\"\"", names, ";")
    for (row = 0; row < 60; row++) {
        printf "%g,", row / 64
        for (at = 1; at < width; at++) printf "%.3f,", sin(row * row * 7 + at * at * row)
        printf "\"%s\"\n", names[int(row / 20) + 1]
    } }' >rows.csv

train() {
    "$ferry" train model.onnx --data rows.csv --label-column -1 --classes 3 --devices cpu --threads 1 --lr 0.03 \
        --batch 10 --validation 0.2 "$@" 2>errors
}

# holds FILE FILTER [ARGUMENT...]
holds() {
    jq --exit-status "${@:2}" "$1" >/dev/null || fail "$2 does not hold of $(cat "$1" errors)"
}

input=$("$ferry" plan model.onnx --devices simnpu,cpu --json | jq -r '[.copies[] | select(.kind == "feed")][0].value')
for seed in 0 1; do
    train --batch 48 --no-shuffle --seed $seed --fetch "$input" --json >seed$seed
    jq "[.fetched[0].values | range(0; length; $width) as \$at | .[\$at] * 64]" seed$seed >rows$seed
    holds rows$seed '. == unique and ([group_by(. / 5 | floor)[] | length] == [range(12) | 4])'
    holds seed$seed '[.class_accuracy[].labels] == [4, 4, 4]
        and (([.class_accuracy[].accuracy] | add / 3) - .validation_accuracy | fabs < 1e-6)'
done
! cmp -s rows0 rows1 || fail "the seed does not choose the held-out rows"

# The validation loss is the test loss of the rows that did not train.
jq -r '[range(60)] - . | .[] + 1 | "\(.)p"' rows0 | sed -n -f - rows.csv >held.csv
train --epochs 3 --test-data held.csv --json >tested
holds tested '(.test_loss - .validation_loss | fabs < 1e-6) and .epochs[2].validation_loss == .validation_loss
    and (.epochs[0].loss - ((.losses[:4] | add) * 10 + .losses[4] * 8) / 48 | fabs < 1e-6)'

watched=(--keep-best --patience 4)
train --epochs 40 "${watched[@]}" --checkpoint whole --log whole.csv --plot whole.svg --output best.safetensors --json >run
holds run '.stopped_early and (.interrupted | not) and .steps == (.best_epoch + 4) * 5
    and .validation_loss == ([.epochs[].validation_loss] | min) and .peak_memory > 0'
train --epochs "$(jq .best_epoch run)" --output plain.safetensors >/dev/null
cmp best.safetensors plain.safetensors || fail "the kept weights are not those of the best epoch"

# The middle run is as if killed after it had logged an epoch that its checkpoint lacks.
broken=("${watched[@]}" --checkpoint broken --resume --log broken.csv)
train --steps 7 "${broken[@]}" >/dev/null
cp broken early
train --steps 15 "${broken[@]}" >/dev/null
mv early broken
for _ in once again; do
    train --epochs 40 "${broken[@]}" --plot broken.svg --output resumed.safetensors >/dev/null
    if ! cmp whole broken || ! cmp whole.svg broken.svg || ! cmp best.safetensors resumed.safetensors; then
        fail "a resumed run ends otherwise"
    fi
    diff <(cut -d , -f 1-5,7- whole.csv) <(cut -d , -f 1-5,7- broken.csv) || fail "the resumed log differs"
done
[[ $(head -n 1 whole.csv) == *'seconds,"accuracy of 1-2","accuracy of =1+1","accuracy of é ""b"""' ]] ||
    fail "the log has the header $(head -n 1 whole.csv)"
[[ $(wc -l <whole.csv) == $(jq '.epochs | length + 1' run) ]] || fail "the log lacks epochs"

train --epochs 5 >shown
grep -q 'epoch 1 *epoch 5$' shown || fail "there is no curve in $(cat shown)"
grep -q '^  =1+1  *4  *[0-9.]*%$' shown || fail "there are no classes in $(cat shown)"

# refuses WORDS FLAG...
refuses() {
    if train "${@:2}" >/dev/null || ! grep -q -- "$1" errors; then
        fail "${*:2} gave: $(cat errors)"
    fi
}
echo notes >other.csv
refuses "not this run's log" --epochs 40 "${broken[@]}" --log other.csv
[[ $(cat other.csv) == notes ]] || fail "another file was written over"
refuses "needs a file of its own" --log rows.csv
refuses "must be below 1" --validation 20
refuses "leave none to train on" --validation 0.999
refuses "need --validation" --validation 0 --patience 2
refuses "its data is" --epochs 40 "${broken[@]}" --validation 0.3
