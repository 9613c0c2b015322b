#!/bin/sh
# The commands on a language model, from its rows of JSON Lines to a saved folder.
# usage: test_language_command.sh BUILD
set -eu
ferry=$(realpath "$1/ferry")
data=$(realpath tests/data/language)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
cp -R "$data/qwen2" model
cp "$data/rows.jsonl" "$data/blocks.gguf" .

fail() {
    echo "test_language_command: $*" >&2
    exit 1
}

# gives STATUS WORDS ARGUMENT...
gives() {
    expected=$1 words=$2 status=0
    shift 2
    "$ferry" "$@" --devices cpu --threads 1 >output 2>&1 || status=$?
    if [ "$status" != "$expected" ] || ! grep -qE -- "$words" output; then
        fail "$*: status $status, and no '$words' in: $(head -c 2000 output)"
    fi
}

# The losses are those of expected.json.
gives 0 '"losses": \[6\.1184[0-9]*, 5\.1192[0-9]*\]' train model/ --data rows.jsonl --optimizer sgd \
    --lr 0.05 --epochs 2 --output tuned --json
grep -qE '"tokens_per_second": [1-9].*"rows": 3, "tokens": 50, "counted_tokens": 42' output ||
    fail "no counts in: $(cat output)"
gives 0 'test loss +4\.425$' train tuned --data rows.jsonl --test-data rows.jsonl --steps 0
mv blocks.gguf blob
gives 0 '5\.514 before training' train blob --data rows.jsonl --test-data rows.jsonl --lora 2
gives 0 '2 of 3 rows .* line 1$' train model --data rows.jsonl --length 12
gives 0 '"tokens_per_second": [1-9]' bench blob --lora 2 --length 8 --seconds 0 --json
gives 0 'lm_head/matmul' plan model --length 8

gives 2 'such as --lora 8' train blob --data rows.jsonl
gives 2 'needs --data' train model
gives 2 'they come from its rows' train model --data rows.jsonl --labels rows.jsonl
gives 2 'takes a folder' train model --data rows.jsonl --output model.gguf
gives 2 'that the model came from' train model --data rows.jsonl --output model/
cp -R model download
gives 1 'holds another model' train tuned --data rows.jsonl --output download
cp -R "$data/llama3" shards
cp -R shards shards.copy
gives 1 'holds another model' train shards --data rows.jsonl --output shards.copy
gives 2 'take the place of' train shards --data rows.jsonl --output ./shards/model.safetensors
gives 0 'weights +wide' train shards --data rows.jsonl --output wide
sed 's/"float16"/"float32"/' shards/config.json | cmp - wide/config.json || fail "the type is not f32"
gives 0 'saved in' train shards --data rows.jsonl --lora 2 --output adapter
gives 1 'holds an adapter' train shards --data rows.jsonl --output adapter
cp adapter/* shards
gives 2 'holds an adapter too' train shards --data rows.jsonl --lora 2
gives 0 '14 of rank 2' train shards --data rows.jsonl --weights shards
gives 2 'run takes an ONNX file' run model
echo '{"text": "a"}' >text.jsonl
gives 1 'line 1.*holds no tokenizer' train blob --data text.jsonl --lora 2
echo '{}' >model/tokenizer_config.json
gives 2 'is a file of the model' train model --data rows.jsonl --log model/tokenizer_config.json
mv model llama
gives 0 'write \./llama' plan llama
echo "test_language_command: passed"
