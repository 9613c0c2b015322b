#!/bin/bash
# Sentences and tables through the command, from the files that other programs save to a deployed model.
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap '[[ $? == 0 ]] || cat errors >&2; rm -rf "$folder"' EXIT
cp tests/data/rows/* "$folder"
cd "$folder"

fail() {
    echo "test_tables: $*" >&2
    exit 1
}

train() {
    "$ferry" train "$@" --devices cpu --threads 1 --batch 4 --lr 0.1 --json 2>errors
}

# holds FILE FILTER [ARGUMENT...]
holds() {
    jq --exit-status "${@:2}" "$1" >/dev/null || fail "$2 does not hold of $(cat "$1")"
}

# refused WORDS COMMAND...
refused() {
    ! "${@:2}" >/dev/null 2>errors || fail "'${*:2}' was not refused"
    grep -qF -- "$1" errors || fail "the error lacks '$1'"
}

same_losses() {
    # shellcheck disable=SC2016 # jq's own variable
    holds "$1" '[.losses, $other[0].losses] | transpose | length > 5 and all(.[0] - .[1] | fabs < 1e-5)' \
        --slurpfile other "$2"
}

# The value of one key of a safetensors file's metadata.
preparation() {
    head -c $((8 + $(od -An -tu8 -N8 "$1"))) "$1" | tail -c +9 | jq '.__metadata__["ferry.preparation"] | fromjson'
}

# ---- Sentences ----

train encoder.onnx --data sentences.jsonl --epochs 5 --no-buckets >padded
train encoder.onnx --data sentences.jsonl --test-data sentences.jsonl --epochs 5 --output tuned.onnx >ragged
same_losses ragged padded
holds ragged '.accuracy == 1'
train encoder.onnx --data attention_mask=sentences.jsonl input_ids=sentences.jsonl:input_ids \
    --labels sentences.jsonl:label --epochs 5 >apart
same_losses apart padded
"$ferry" run tuned.onnx --input sentences.jsonl --output-dir out --devices cpu --json >ran
holds ran '.outputs[0].shape == [24, 2]'

if "$ferry" plan encoder.onnx --data sentences.npz --batch 4 --devices cpu --json >planned 2>errors; then
    holds planned '.buckets == [32, 16]'
    train encoder.onnx --data sentences.npz --epochs 5 >dense
    same_losses dense padded
elif grep -q libzip errors; then
    echo "Skipped: there is no libzip."
else
    fail "sentences.npz was refused"
fi

sed 's/attention_mask/mask/' sentences.jsonl >renamed.jsonl
refused "no key for the input 'attention_mask'" train encoder.onnx --data renamed.jsonl
refused "or an .npz or JSON Lines file" train encoder.onnx --data birds.csv:mass --label-column species
refused "only cross_entropy" train birds.onnx --loss mse --data <(printf '{"x":[1,2,3,4],"y":%s}\n' '[1,2,3]' '[1]')
refused "file of its own" train encoder.onnx --data sentences.jsonl --labels renamed.jsonl:label --log renamed.jsonl

jq --compact-output '.label = [.input_ids[1:][] | . % 2]' sentences.jsonl >words.jsonl
refused "row 1 of words.jsonl:label has 1 labels for the 2 positions" train encoder.onnx --data words.jsonl

# ---- The token of padding ----

jq --compact-output '{label: .label, input_ids: [.input_ids[] | [., 10] | min]}' sentences.jsonl >tokens.jsonl
jq --compact-output '.input_ids |= (. + [range(30) | 11])[:30]' tokens.jsonl >filled.jsonl
for flag in --no-cache --no-buckets; do
    refused "give --pad 'input_ids=11'" train finder.onnx --data tokens.jsonl $flag
done
refused "give --pad 'input_ids=11'" "$ferry" run finder.onnx --input tokens.jsonl --devices cpu
refused "so name one" train encoder.onnx --data sentences.jsonl --pad 11
refused "has no input 'ids'" train finder.onnx --data tokens.jsonl --pad ids=11
refused "takes [INPUT=]NUMBER" train finder.onnx --data tokens.jsonl --pad 11x
train finder.onnx --data filled.jsonl --no-buckets >padded
train finder.onnx --data tokens.jsonl --pad input_ids=11 --output found.onnx --checkpoint found.safetensors >ragged
same_losses ragged padded
refused "its data is" train finder.onnx --data tokens.jsonl --pad 0 --checkpoint found.safetensors --resume
for rows in tokens filled; do
    "$ferry" run found.onnx --input $rows.jsonl --output-dir $rows --devices cpu >/dev/null
done
cmp tokens/0.npy filled/0.npy || fail "the saved model has lost its padding"

# The branch is zero in the model's file, and not in the weights that are loaded over it.
loaded=(finder.onnx --data filled.jsonl --weights found.safetensors --freeze 'branch.*')
train "${loaded[@]}" --no-buckets >padded
train "${loaded[@]}" >dense
same_losses dense padded

# ---- Tables ----

birds=(birds.onnx --label-column species --drop-columns 'id,date' --standardise --epochs 4)
train "${birds[@]}" --data birds.csv --test-data birds.jsonl --output tuned.onnx >from_csv
holds from_csv '.accuracy == 1'
train "${birds[@]}" --data birds.jsonl >from_json
same_losses from_json from_csv

# The deployed model finds its columns, and scales them by the training rows' numbers and not its own.
awk -F, 'NR == 1 || $7 == "tern" { print $6 "," $1 "," $5 "," $4 "," $3 }' birds.csv >terns.csv
grep tern birds.jsonl >terns.jsonl
for terns in terns.csv terns.jsonl; do
    "$ferry" run tuned.onnx --input $terns --devices cpu --json >ran
    holds ran '[.predictions[].class] == [range(8) | "tern"]'
done

train "${birds[@]}" --data birds.csv --output weights.safetensors >/dev/null
preparation weights.safetensors >numbers
# shellcheck disable=SC2016 # jq's own variables
holds numbers '($rows | map(.mass)) as $mass | ($mass | add / length) as $mean | .input
    | .columns == ["mass", "wing", "ringed", "legs"] and .mean[3] == 2 and .std[3] == 1
    and (.mean[0] - $mean | fabs) < 1e-3
    and (.std[0] - ($mass | map(pow(. - $mean; 2)) | add / length | sqrt) | fabs) < 1e-3' --slurpfile rows birds.jsonl

# A row that is held out does not count. One of each two rows is, so of these masses the mean has only one.
awk -F, -v OFS=, 'NR > 1 { $3 = NR == 2 ? 120 : NR == 3 ? 240 : 0 } 1' birds.csv >two.csv
train "${birds[@]}" --data two.csv --validation 0.5 --checkpoint run.safetensors >/dev/null
preparation run.safetensors >numbers
holds numbers '.input.mean[0] | . == 10 or . == 20'
refused "does not match this run" train birds.onnx --data two.csv --validation 0.5 --label-column species \
    --columns mass,wing,ringed,legs --checkpoint run.safetensors --resume

# More training on a file that lacks a class keeps the model's numbers for the others.
for file in birds.csv birds.jsonl; do
    grep -v auk $file >"no-auks-$file"
    train tuned.onnx --data "no-auks-$file" --test-data $file --label-column species --drop-columns id,date --steps 0 >fewer
    holds fewer '.accuracy == 1 and .classes == ["auk", "gull", "tern"]'
done

# Floats near such a time are 128 apart.
awk -F, -v OFS=, 'NR > 1 { $3 = sprintf("%.3f", 1700000000 + $3 / 1000) } 1' birds.csv >times.csv
train "${birds[@]}" --data times.csv --test-data times.csv --output timed.onnx >timed
same_losses timed from_csv
holds timed '.accuracy == 1'
"$ferry" run timed.onnx --input times.csv --devices cpu --json >ran
holds ran '[.predictions[].index] == [range(24) | . % 3]'

refused "give --drop-columns 'id'" train birds.onnx --data birds.csv --label-column species
refused "--standardise, or --mean" train "${birds[@]}" --data birds.csv --mean 1
refused "one list of real numbers" train encoder.onnx --data sentences.jsonl --standardise
echo "test_tables: passed"
