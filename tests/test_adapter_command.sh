#!/bin/bash
# Adapters through the command. `make test-peft` has other programs load what this one saves.
set -euo pipefail
ferry=$(realpath "$1/ferry")
folder=$(mktemp -d)
trap '[[ $? == 0 ]] || cat errors >&2; rm -rf "$folder"' EXIT
cp -R tests/data/language/{llama*,qwen2,rows.jsonl} tests/data/adapters/* "$folder"
cd "$folder"

fail() {
    echo "test_adapter_command: $*" >&2
    exit 1
}

train() {
    "$ferry" train "$1" --data rows.jsonl --test-data rows.jsonl --devices cpu --threads 1 --batch 3 \
        --optimizer sgd --lr 0.05 --json "${@:2}" 2>errors
}

# holds FILE FILTER [ARGUMENT...]
holds() {
    jq --exit-status "${@:2}" "$1" >/dev/null || fail "$2 does not hold of $(cat "$1")"
}

# refuses WORDS MODEL FLAG...
refuses() {
    if train "${@:2}" >/dev/null || ! grep -qF -- "$1" errors; then
        fail "${*:2} gave: $(cat errors)"
    fi
}

# like_peft CASE MODEL FLAG...
like_peft() {
    train "$2" --weights "$1" --steps 3 --output saved "${@:3}" >run
    holds run "[[.initial_test_loss, .losses[1:][], .test_loss], $(jq -c ".$1.losses" expected.json)]
        | transpose | all(.[0] - .[1] | fabs < 2e-5)"
    train "$2" --weights saved/ --steps 0 "${@:3}" >again
    holds again ".test_loss == $(jq .test_loss run)"
}

like_peft plain llama3
like_peft plain llama3.gguf
like_peft plain llama3 --devices simnpu,cpu --black-list sgd
like_peft head ./llama
if train ./llama --weights patterns --steps 0 >/dev/null || ! grep -q "without PCRE2" errors; then
    like_peft patterns ./llama
    like_peft blocks ./llama
else
    echo "Skipped: configs with regular expressions, which need PCRE2."
fi

# Fresh adapters leave the model as it was, and only they train.
train ./llama --steps 1 >whole
train ./llama --lora 2 --steps 2 --output fresh >run
holds run ".losses[0] == $(jq '.losses[0]' whole) and .losses[1] < .losses[0]"
holds fresh/adapter_config.json '.r == 2 and .lora_alpha == 4 and .task_type == "CAUSAL_LM" and (.target_modules | sort)
    == ["down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"]'
"$ferry" plan ./llama --lora 2 --lora-on 'q_proj, *.1.mlp.up*' --length 8 --devices cpu --json >planned
holds planned '[.state[] | select(.trained) | .name | ltrimstr("model.layers.") | sub("[.]lora_[AB].weight$"; "")] | unique
    == ["0.self_attn.q_proj", "1.mlp.up_proj", "1.self_attn.q_proj"]'
refuses "did you mean 'q_proj'?" ./llama --lora 2 --lora-on q_prj
refuses "need --lora" ./llama --lora-alpha 2
refuses "rank is from 1 to 4096" ./llama --lora 99999999999

# edited FILTER: makes the folder `edited` from `plain`.
edited() {
    mkdir -p edited && cp plain/*.safetensors edited && jq "$1" plain/adapter_config.json >edited/adapter_config.json
}

# A resumed run ends with the same bits, the dropout's masks included.
edited '.lora_dropout = 0.25'
resumable=(llama3 --weights edited --optimizer adamw --batch 2)
train "${resumable[@]}" --steps 5 --checkpoint one --output unbroken >run
train "${resumable[@]}" --steps 2 --checkpoint two --output broken >/dev/null
train "${resumable[@]}" --steps 5 --checkpoint two --output broken --resume >again
{ cmp one two && diff -r unbroken broken; } || fail "a resumed run ends otherwise"
holds again ".initial_test_loss == $(jq .initial_test_loss run)"
holds broken/adapter_config.json '.lora_dropout == 0.25'
train llama3 --weights edited --steps 1 >run
holds run "(.losses[0] - .initial_test_loss | fabs > 1e-3)
    and (.initial_test_loss - $(jq '.plain.losses[0]' expected.json) | fabs < 2e-5)"
edited '.lora_dropout = 0.25 | .lora_alpha = 6'
refuses "and alpha 3" "${resumable[@]}" --steps 6 --checkpoint two --resume

for setting in use_dora=true 'bias="all"' lora_bias=true 'modules_to_save=["lm_head"]' 'init_lora_weights="pissa"' \
    'peft_type="IA3"' 'layer_replication=[[0,1]]' 'alora_invocation_tokens=[0]' 'not_yet_invented=0' \
    r=0 r=2.5 'lora_alpha="8"' lora_dropout=1 'target_modules=["c_attn"]' 'target_modules=[1]' 'rank_pattern=[1]'; do
    edited ".$setting"
    refuses "'${setting%%=*}'" llama3 --weights edited
done
edited '.r = 3'
refuses "need real numbers [3, 32]" llama3 --weights edited
edited '.target_modules += ["lm_head"]'
refuses "lacks 'base_model.model.lm_head.lora_A.weight'" llama3 --weights edited
edited '.target_modules = ["q_proj"]'
refuses "which is not for a dense layer" llama3 --weights edited
refuses "'base_model.model.lm_head.base_layer.weight', which is no adapter" qwen2 --weights head
refuses "the rank 2, not 4" llama3 --weights plain --lora 4
refuses "the alpha 3, not 4" llama3 --weights plain --lora-alpha 4
refuses "not what --lora-on says" llama3 --weights plain --lora-on q_proj
refuses "save it as a folder" llama3 --weights expected.gguf
refuses "it has no adapter_config.json" llama3 --weights llama3
mv edited/adapter_model.safetensors edited/adapter_model.bin
refuses "a pickle" llama3 --weights edited
train llama3 --weights plain/adapter_model.safetensors --lora 2 --lora-alpha 3 --steps 0 >/dev/null

# All the weights in one file load under the same flags alone.
train ./llama --lora 2 --steps 2 --output all.safetensors >run
train ./llama --lora 2 --steps 0 --weights all.safetensors >again
holds again ".test_loss == $(jq .test_loss run)"
refuses "adapters that would go unused" ./llama --weights all.safetensors
refuses "of rank 2 and alpha 4, and this run has rank 3" ./llama --weights all.safetensors --lora 3
refuses "of rank 2 and alpha 3, and this run has rank 2 and alpha 4" llama3 --weights one --lora 2
train llama3 --weights one --lora 2 --lora-alpha 3 --steps 0 --output taken >/dev/null
cmp {taken,unbroken}/adapter_model.safetensors || fail "a checkpoint gives other adapters"

# Nothing else is written over, and each refusal comes before the first step.
cp -R llama3 llama3.copy && cp llama3.gguf gguf.copy
echo mine | tee fresh/README.md fresh/config.json >notes
train ./llama --lora 1 --steps 1 --output fresh >/dev/null
[[ $(cat fresh/README.md fresh/config.json) == $'mine\nmine' && $(find fresh -type f | wc -l) == 4 ]] ||
    fail "the folder holds $(ls fresh)"
forever=(--lora 1 --steps 1000000000)
refuses "holds a model" llama3 "${forever[@]}" --output llama3/
refuses "is a model" llama3 "${forever[@]}" --output llama3.gguf
refuses "llama3.gguf" llama3.gguf "${forever[@]}" --output llama3.gguf
refuses "not a directory" llama3 "${forever[@]}" --output notes
refuses "no such file" llama3 "${forever[@]}" --output absent/adapter
refuses "a name that an adapter's folder needs" llama3 "${forever[@]}" --checkpoint plain/adapter_model.safetensors
refuses "would lack 'model.norm.weight'" llama3 "${forever[@]}" --train model.norm.weight --output new
refuses "embeddings are tied" ./llama "${forever[@]}" --lora-on lm_head --output new.gguf
{ diff -r llama3 llama3.copy && cmp llama3.gguf gguf.copy && [[ ! -e new && ! -e new.gguf ]]; } || fail "a refused run wrote"

# The gguf package wrote the expected file.
for base in llama3 llama3.gguf; do
    train $base --weights plain --steps 0 --output plain.gguf >/dev/null
    cmp plain.gguf expected.gguf || fail "the adapter for llama.cpp differs"
done
echo "test_adapter_command: passed"
