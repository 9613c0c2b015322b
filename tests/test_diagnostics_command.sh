#!/bin/sh
# ferry conform and ferry check, run as a user runs them.
set -eu
build=$1
ferry=$build/ferry
faulty="--plugin=$build/test-plugins/faulty.so"
out=$build/diagnostics_command.out
unset CUSTOM_DEVICE_BLACK_LIST FERRY_PLUGIN_PATH FERRY_SYNC

fail() {
    echo "test_diagnostics_command: $*" >&2
    cat "$out" "$out.err" >&2
    exit 1
}

# expect STATUS COMMAND...
expect() {
    wanted=$1
    shift
    status=0
    "$@" >"$out" 2>"$out.err" || status=$?
    [ "$status" = "$wanted" ] || fail "$*: status $status, not $wanted"
}

shows() {
    grep -Eq -- "$1" "$out" || fail "nothing matches $1"
}

complains() {
    grep -Eq -- "$1" "$out.err" || fail "no message matches $1"
}

# ---- conform ----

expect 0 "$ferry" conform simnpu --case events --case 'relu*' --case complex_mul
shows '^  \(events\) +2$'
shows '^  relu_grad +[0-9]+$'
shows '^Not claimed: complex_mul$'
shows '^simnpu \(simulated\): [0-9]+ passed, 0 failed'

expect 1 "$ferry" conform simnpu --device-option simnpu.wrong=erf,silu --case erf --case 'si*'
shows '^  silu +[0-9]* +[0-9]+$'
shows '^To keep the wrong ops off it: --black-list simnpu:erf,simnpu:silu$'
rerun=$(grep -m 1 -- "--case 'silu" "$out")
expect 1 sh -c "$rerun"
shows ' 0 passed, 1 failed'

expect 1 "$ferry" conform faulty "$faulty" --device-option faulty.fault=crash \
    --device-option faulty.op=erf --case 'erf [67]' --case equal --json
shows '"wrong_ops": ?\["erf"\]'
shows '"message": ?"it crashed: Aborted"'
shows '"black_list": ?"faulty:erf"'

# What a plugin prints stays out of the JSON.
expect 0 "$ferry" conform faulty "$faulty" --device-option faulty.fault=chatter \
    --device-option faulty.op=erf --case erf --json
complains chatter
[ "$(wc -l <"$out")" -eq 1 ] || fail "the output is not one object"
expect 0 "$ferry" train divnet --steps 2 --devices faulty,cpu "$faulty" --json \
    --device-option faulty.fault=chatter --device-option faulty.op=matmul
complains chatter
[ "$(wc -l <"$out")" -eq 1 ] || fail "the output of training is not one object"

expect 0 "$ferry" conform simnpu --device-option simnpu.ops=relu
complains '^so far [0-9]+ passed, 0 failed, [0-9]+ skipped; testing [a-z]'

expect 0 "$ferry" conform cpu --no-isolation --case matmul
expect 2 "$ferry" conform
expect 2 "$ferry" conform simnpv
complains "did you mean 'simnpu'"
expect 2 "$ferry" conform simnpu --black-list add
complains "does not take --black-list"

# Building every kernel takes PoCL minutes, so this is the contract and one op.
if "$ferry" devices | grep -Eq '^opencl +[GC]PU'; then
    expect 0 "$ferry" conform opencl --timeout 300 --case memory --case copies --case sharing \
        --case threads --case queues --case events --case failures --case lifetime \
        --case 'add [3,67] [67]*'
    shows '^  \(events\) +[0-9]+$'
    shows '^  add +[0-9]+$'
else
    echo "test_diagnostics_command: skipped conform on opencl, which is absent"
fi

# ---- check ----

divnet="divnet --devices simnpu,cpu --labels tests/data/divnet_y.npy --batch 4 --data
    tests/data/divnet_a.npy tests/data/divnet_a.npy tests/data/divnet_a.npy tests/data/divnet_d.npy"
check() {
    # shellcheck disable=SC2086 # a list of words
    "$ferry" check $divnet "$@"
}

expect 0 check --json --steps 5
shows '"wrong_ops": ?\[\]'
shows '"steps": ?5'

expect 1 check --device-option simnpu.wrong=div --json
shows '"wrong_ops": ?\["div"\]'
shows '"error": ?0\.0(1|099)'
expect 0 check --device-option simnpu.wrong=div --tolerance 0.02

expect 1 check --device-option simnpu.wrong=div --black-list momentum
shows '^div on simnpu \(simulated\) is wrong$'
shows '^  step +1'
cure=$(sed -n 's/^  cure  *--black-list //p' "$out")
[ "$cure" = momentum,div ] || fail "the cure is '$cure'"
expect 0 check --device-option simnpu.wrong=div --black-list "$cure"

expect 1 "$ferry" check mlp --devices cpu --optimizer sgd --lr 1e30 --json
shows '"wrong_ops": ?\[\]'
shows '"fault": ?"nan", ?"op": ?"matmul"'
expect 2 check --steps 0

echo "test_diagnostics_command: passed"
