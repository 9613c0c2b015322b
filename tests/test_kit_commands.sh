#!/bin/sh
# Custom ops and assignment tables as a user meets them: the example, and the command's flags.
set -eu

ferry=$1/ferry
example=$1/examples/custom_op
plugin=$1/examples/add_custom.so
model=tests/onnx/custom/skip.onnx
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset CUSTOM_DEVICE_BLACK_LIST FERRY_PLUGIN_PATH

# expect STATUS WORDS COMMAND...
expect() {
    wanted=$1 words=$2 status=0
    shift 2
    "$@" >"$work/out" 2>&1 || status=$?
    if [ "$status" != "$wanted" ] || ! tr -s ' \n' ' ' <"$work/out" | grep -q -e "$words"; then
        echo "test_kit_commands: $* gave $status, and not '$words': $(cat "$work/out")" >&2
        exit 1
    fi
}

devices=simnpu
if "$ferry" devices | grep '^opencl' | grep -qv absent; then
    devices="simnpu opencl"
else
    echo "skipped: add_custom on opencl, which is absent"
fi
learns='step 0 loss 0.1.* step 300 loss 0.000'
for device in $devices; do
    expect 0 "runs on $device: .*$learns" "$example" "$plugin" "$device"
    expect 0 'add_custom' "$ferry" conform "$device" --plugin "$plugin" --case add_custom
done
expect 0 "runs on cpu: barred.*$learns" \
    env CUSTOM_DEVICE_BLACK_LIST=add_custom "$example" "$plugin" simnpu

printf '1,2,3,0\n3,1,2,1\n2,3,1,2\n' >"$work/data.csv"
set -- "$model" --data "$work/data.csv" --label-column 4 --devices simnpu
expect 1 'lacks these ops: com.example.AddCustom' "$ferry" train "$@"
expect 0 'loss' "$ferry" train "$@" --plugin "$plugin" --strict
expect 0 'add_custom .* simnpu' env FERRY_PLUGIN_PATH="$plugin" "$ferry" plan "$@"
expect 1 '"wrong_ops": *\[ *"add_custom" *\]' "$ferry" check "$@" --plugin "$plugin" --json \
    --device-option simnpu.wrong=add_custom

table=$work/table.txt
set -- mlp --devices simnpu,cpu --optimizer momentum
expect 0 '1,881,168 internal' "$ferry" plan "$@" --black-list momentum --write-assignment "$table"
expect 0 '1,881,168 internal' "$ferry" plan "$@" --assign "$table" --write-assignment "$table"
sed 's/ cpu  / simnpu /' "$table" >"$work/edited.txt"
expect 0 '"internal": *0' "$ferry" train "$@" --assign "$work/edited.txt" --steps 2 --json
printf 'relu cpu\nfc9/* cpu\n' >"$table"
expect 1 "table.txt, line 2: the pin 'fc9/\*' matches no node" "$ferry" train "$@" --assign "$table"
: >"$table"
expect 0 'warning: .*puts no node on any device' "$ferry" plan "$@" --assign "$table"
expect 1 'absent.txt' "$ferry" plan "$@" --assign "$work/absent.txt"
expect 2 'needs a file of its own' "$ferry" plan "$model" --plugin "$plugin" \
    --data "$work/data.csv" --label-column 4 --write-assignment "$work/data.csv"
echo "test_kit_commands: custom ops and assignment tables work from the command"
