#!/bin/sh
# `ferry run`: its files, its report and its complaints. usage: test_onnx_run.sh BUILD
set -eu
ferry=$(realpath "$1/ferry")
model=$(realpath tests/onnx/tuning/two_inputs.onnx)
missing=$(realpath tests/onnx/refused/missing_ops.onnx)
family=$(realpath tests/onnx/families)/transformer
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

fail() {
    echo "test_onnx_run: $*" >&2
    exit 1
}

# refused STATUS WORDS ARGUMENT...
refused() {
    expected=$1 words=$2 status=0
    shift 2
    "$ferry" run "$@" --output-dir refused --devices cpu >output 2>errors || status=$?
    [ "$status" = "$expected" ] || fail "status $status, not $expected: $(cat errors)"
    grep -qF -- "$words" errors || fail "no '$words' in: $(cat errors)"
    [ ! -e refused ] || fail "a refused run left a folder"
}

# npy TYPE SHAPE BYTES: the bytes are escapes for printf.
npy() {
    printf '\223NUMPY\001\000\166\000%-117s\n%b' \
        "{'descr': '$1', 'fortran_order': False, 'shape': $2, }" "$3"
}

npy '|u1' '(2, 2)' '\01\02\03\04' >a.npy
npy '|u1' '(2, 2)' '\012\024\036\050' >'b=.npy'
npy '|i1' '(2,)' '\0377\01' >shape.npy
npy '|i1' '(2,)' '\03\01' >three.npy
set -- "$model" --input a=a.npy --input 'b=b=.npy'

for devices in cpu simnpu,cpu; do
    "$ferry" run "$@" --input shape=shape.npy --output-dir "new/$devices" --devices "$devices" \
        --json >output 2>errors || fail "$(cat errors)"
    tr -d ' \n' <output | grep -qF '"shape":[4,1]' || fail "the shape was not bound: $(cat output)"
    sums=$(tail -c 16 "new/$devices/0.npy" | od -An -tf4 | xargs)
    [ "$sums" = "11 22 33 44" ] || fail "output 0 is $sums"
    echoed=$(tail -c 16 "new/$devices/1.npy" | od -An -tf4 | xargs)
    [ "$echoed" = "10 20 30 40" ] || fail "output 1 is $echoed"
done

npy '|u1' '(2, 2)' '\0\0377\0\0377' >bright.npy
for expected in "pixels 10 21 30 41" "not-pixels 10 275 30 295"; do
    "$ferry" run "$model" --input a=bright.npy 'b=b=.npy' shape=shape.npy "--${expected%% *}" a \
        --output-dir bright --devices cpu >output 2>errors || fail "$(cat errors)"
    sums=$(tail -c 16 bright/0.npy | od -An -tf4 | xargs)
    [ "$sums" = "${expected#* }" ] || fail "with --${expected%% *}, output 0 is $sums"
done

refused 1 "give --pixels 'a'" "$model" --input a=bright.npy 'b=b=.npy' shape=shape.npy
refused 2 "and not by 'c'" "$@" shape=shape.npy --pixels c
refused 2 "needs --input shape=FILE" "$@"
refused 2 "where the model has 'a', 'b', 'shape'" "$@" --input c=a.npy
refused 2 "input 'a' is given twice" "$@" --input a=a.npy
refused 1 "absent.npy" "$@" --input shape=absent.npy
refused 1 "cannot reshape [2, 2] to [3, 1]" "$@" --input shape=three.npy
refused 1 "input 'shape' takes i64 [2], not i64 [2, 2]" "$@" --input shape=a.npy
refused 1 "NonZero (1)" "$missing" --input x=shape.npy
refused 1 "not an ONNX model" a.npy

# Ferry 1.0.0 wrote this table with `adam` barred, when it rebuilt the model with more nodes.
set -- plan "$family.dynamo.onnx" --data "$family.x.npy" --labels "$family.labels.npy" --batch 5 \
    --train +summary,+position --devices simnpu,cpu
"$ferry" "$@" --assign "$family.dynamo.table" --write-assignment table >output 2>errors ||
    fail "$(cat errors)"
grep -q "has no node 'node_cat/broadcast_grad/sum'" errors || fail "no warning of the old nodes"
[ "$(grep -c 'cpu *# adam' table)" = "$(grep -c '# adam' "$family.dynamo.table")" ] ||
    fail "the old table was not followed"
echo "node absent cpu" >table
! "$ferry" "$@" --assign table >output 2>errors || fail "a table of another model was taken"
echo "test_onnx_run: passed"

# keeps FAMILY NODE OP: the plan has the op, unless a pin names one of its loose nodes.
keeps() {
    own=${family%/*}/$1 node=$2 op=$3
    set -- "$own.script.onnx" --data "$own.x.npy" --labels "$own.labels.npy" --devices simnpu,cpu
    "$ferry" plan "$@" --write-assignment whole.table >output
    "$ferry" plan "$@" --assign whole.table >output
    grep -q " $op " output || fail "no $op in: $(cat output)"
    echo "node $node cpu" >loose.table
    "$ferry" plan "$@" --assign loose.table >output
    grep -q " $node .* cpu " output || fail "$node is not on the cpu: $(cat output)"
    "$ferry" run "$own.script.onnx" --input "$own.x.npy" --output-dir ran --devices simnpu,cpu \
        --assign loose.table 2>errors >output || fail "run: $(cat errors)"
    ! grep -q warning errors || fail "run: $(cat errors)"
    rm whole.table
}
keeps mobilenet expand/expand.3/Sigmoid/sigmoid silu
keeps sensor 7/Resize/gather resample
keeps gru cell/GRU/tanh recurrence
