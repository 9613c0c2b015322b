#!/bin/sh
# The ort plugin through the command, on the library that ORT_LIBRARY names. usage: command.sh BUILD
set -eu
ferry=$1/ferry
library=--device-option=ort.library=$ORT_LIBRARY
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

fail() {
    echo "ort: $*: $(cat "$folder/output" "$folder/errors")" >&2
    exit 1
}

ferry() {
    "$ferry" "$@" "$library" >"$folder/output" 2>"$folder/errors"
}

# ONNX Runtime refuses many of these cases' models, and must print nothing about it.
for memory in auto own; do
    ferry conform ort --device-option ort.provider=cpu --device-option "ort.memory=$memory" ||
        fail "it does not conform"
    ! grep -qv "^so far " "$folder/errors" || fail "something was printed"
    tail -n 1 "$folder/output"
done

for model in divnet dscnn llama; do
    ferry check "$model" --steps 1 --devices ort --device-option ort.provider=cpu ||
        fail "$model is wrong"
done

for family in resnet transformer; do
    stem=tests/onnx/families/$family
    set --
    [ "$family" != transformer ] || set -- --train +summary,+position
    ferry check "$stem.script.onnx" --data "$stem.x.npy" --labels "$stem.labels.npy" --batch 4 \
        "$@" --steps 2 --devices ort --device-option ort.provider=cpu || fail "$stem is wrong"
done

# refused PROVIDER WORDS
refused() {
    ! ferry plan divnet --devices ort --device-option "ort.provider=$1" || fail "$1 was opened"
    grep -q "$2" "$folder/errors" || fail "no '$2'"
}

refused tpu "lacks the provider 'tpu'; it has.* CPU"
# This provider has no kernels, so a model compiles only if ONNX Runtime falls back to its own.
refused azure "the provider azure does not take it"

ferry plan divnet --devices npu,cpu --device-option ort.provider=cpu || fail "npu,cpu failed"
grep -q "found no NPU" "$folder/errors" || fail "the CPU provider was taken for an NPU"

# Its labels reach this provider as pairs of i32.
if [ -n "${ORT_OPENVINO_LIBRARY:-}" ]; then
    library=--device-option=ort.library=$ORT_OPENVINO_LIBRARY
    ferry check mlp --steps 1 --devices ort,cpu --device-option ort.provider=openvino \
        --device-option ort.device_type=CPU || fail "mlp is wrong on OpenVINO"
    # It loses NaNs, and on a CPU without VNNI its int8 sums saturate.
    ferry conform ort --device-option ort.provider=openvino --device-option ort.device_type=CPU \
        --case 'relu [*nan' --case 'softmax [*nan' --case 'quantized_*constants' ||
        fail "OpenVINO does not conform"
fi
