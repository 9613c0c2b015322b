#!/bin/bash
# The right tensors of an imported model train. usage: test_onnx_weights.sh BUILD
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -R tests/onnx/weights/* "$folder"
cd "$folder"

fail() {
    echo "test_onnx_weights: $*" >&2
    exit 1
}

# train MODEL FLAG...
train() {
    local data=x.npy rate=0.5
    [[ $1 != padding* && $1 != copies* ]] || data=tokens.npy
    [[ $1 != *f16* ]] || rate=0.002
    "$ferry" train "$1.onnx" --data $data --labels labels.npy --no-shuffle --optimizer sgd \
        --lr $rate --batch 6 --devices cpu --json "${@:2}" >output 2>errors
}

# has_losses NAME FIRST: those of PyTorch, from this step on.
has_losses() {
    jq -e --arg line "$(grep -h "^$1 " ./*losses.txt)" --argjson first "$2" '
        [.losses, ($line | split(" ")[$first:] | map(tonumber))] | transpose
        | length > 0 and all(.[0] / .[1] - 1 | fabs < 1e-5)' output >/dev/null ||
        fail "$(jq -c .losses output) are not the losses $(grep -h "^$1 " ./*losses.txt)"
}

# trains LOSSES MODEL FLAG...
trains() {
    train "${@:2}" --steps 3 || fail "$*: $(cat errors)"
    has_losses "$1" 1
}

# stops WORDS MODEL FLAG...
stops() {
    ! train "${@:2}" --steps 3 || fail "$* did not stop"
    grep -qF -- "$1" errors || fail "no '$1' in: $(cat errors)"
}

# Marks decide, and without them the run stops with flags that give the right losses.
trains buffers buffers.newer_default
trains buffers buffers.newer_default --train '*'
stops "add --train '+gain,+mean,+pos_embed'; to keep them fixed, add --freeze 'gain,mean,pos_embed'" \
    buffers.older
stops "add --train '+gain';" buffers.older_default --freeze mean,pos_embed
trains buffers buffers.older --train +gain --freeze mean,pos_embed
trains buffers buffers.older --train 'gain,layer.*,head.*'
trains buffers buffers.older_default --train '*' --freeze mean,pos_embed
# A glob that chooses layers does not settle their other tensors.
stops "add --train '+mean';" buffers.older --train '*ea*'
train buffers.older --train-from /Softmax_output_0 --steps 1 || fail "$(cat errors)"

# A stored run says what it trained, and a model with a new head keeps its marks.
train buffers.older --train +gain --freeze mean,pos_embed --steps 1 --checkpoint run --output one.safetensors
train buffers.older --steps 3 --checkpoint run --resume || fail "$(cat errors)"
has_losses buffers 2
train buffers.older --steps 2 --weights one.safetensors --freeze mean,pos_embed || fail "$(cat errors)"
has_losses buffers 2
train buffers.newer_default --classes 4 --steps 1 --output headed.onnx || fail "$(cat errors)"
trained=$("$ferry" plan headed.onnx --json --devices cpu | jq .trained_parameters)
[[ $trained == $((1 + 15 + 40)) ]] || fail "$trained parameters train under a new head"

for export in older older_default newer_default; do
    trains twins twins.$export
    trains copies copies.$export
    trains padding padding.$export
done
# Ferry 1.0.0 trained merged weights as one, and buffers too. It made stored/ with these flags, at the
# second step, and stored.losses.txt has its next two losses.
for name in twins.older_default copies.newer_default buffers.newer_default; do
    cp "stored/$name.checkpoint" run
    train $name --steps 4 --checkpoint run --resume || fail "$(cat errors)"
    has_losses $name 1
done
train copies.newer_default --steps 2 --weights stored/copies.newer_default.safetensors
has_losses copies.newer_default 1
trains no_padding padding.older --train +table.weight

# What the optimisers drop or merge of a fresh model is put back, or else the run stops.
for export in older_default newer_default optimised; do
    trains fresh fresh.$export
done
trains blocks blocks.older_default
trains blocks blocks.newer_default
stops "+encoder.layers.0.linear1.bias" blocks.optimised
# In a file from PyTorch, use alone does not make a parameter of a tensor with a name of its own.
stops "--freeze 'heat,gain,links,projection,prior'" fixed.older_default
trains fixed fixed.older_default --train +heat,+gain --freeze links,projection,prior
stops "+/Exp_output_0" fixed.optimised
stops "lacks the parameter 'gain'" fixed.newer_default
trains distances distances.ferry

trains paddle paddle
trains one_bias one_bias.older
stops "+first.weight" merged.older_default
trains detached detached.ferry
stops "names 'target.bias', but no gradient" detached.ferry --train 'head.*,target.bias'
stops "names '4.bias', but no gradient" normed.older --train '0.*,4.bias' --loss-input /3/Flatten_output_0

trains normed normed.older
trains normed_from_2 normed.older --freeze '0.*,1.*'
trains normed_from_2 normed.older --train-from /1/BatchNormalization_output_0
trains normed_from_3 normed.older --train '4.*'
trains normed_from_3 normed.older --freeze '0.*,1.*,2.*'

# The saved model goes on from where the run ended.
trains constants constants.older
trains constants_from_2 constants.older --train 3.weight,3.bias
for name in constants.older twins.older_default twins.newer_default; do
    train $name --steps 1 --output saved.onnx
    train saved --steps 2 || fail "$(cat errors)"
    has_losses "${name%.*}" 2
    rm saved.onnx
done

for type in f16 bf16; do
    trains $type $type.older --output $type.onnx --test-data x.npy --test-labels labels.npy
    # The record of the data's preparation comes last, after its field's tags and lengths.
    weights_end=$(grep -abo 'ferry[.]preparation' $type.onnx | cut -d : -f 1)
    ((weights_end - 5 <= $(wc -c <$type.older.onnx))) || fail "$type was saved in a wider type"
    ! cmp -s $type.onnx $type.older.onnx || fail "$type was saved untrained"
    train $type --steps 1 || fail "$(cat errors)"
done
trains f16 f16.older --devices simnpu,cpu

# No flag writes over the file that a model keeps its weights in.
cp outside.safetensors original
for flag in --output --checkpoint --log --plot; do
    stops "holds the weights of outside.onnx" outside $flag ./outside.safetensors --overwrite
done
for flag in --dot --write-assignment; do
    ! "$ferry" plan outside.onnx $flag outside.safetensors >output 2>errors || fail "$flag ran"
    grep -qF "holds the weights" errors || fail "$(cat errors)"
done
cmp outside.safetensors original
trains constants outside --output outside.onnx

# A built-in model's frozen batch norm keeps its statistics too.
updated=$("$ferry" plan dscnn --train 'head.*' --devices cpu --json |
    jq '[.state[] | select(.name | test("running")) | .updated_on] | unique' -c)
[[ $updated == '[null]' ]] || fail "a frozen batch norm is updated on $updated"
echo "test_onnx_weights: passed"
