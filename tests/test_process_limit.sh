#!/bin/bash
# --memory process=SIZE, through the command: the least size that a refusal states must work.
set -euo pipefail
ferry=$(realpath "$1/ferry")
data=$(realpath tests/data)
if [[ $(ldd "$ferry") == *lib[at]san* ]]; then
    echo "test_process_limit: skipped, since a sanitizer holds memory of its own"
    exit
fi
folder=$(mktemp -d)
trap '[[ $? == 0 ]] || cat errors >&2; rm -rf "$folder"' EXIT
cd "$folder"

fail() {
    echo "test_process_limit: $*" >&2
    exit 1
}

# least ARGUMENT...: the mebibytes that the job says it needs, before it writes anything.
least() {
    ! "$ferry" train "$@" --memory process=1M >output 2>errors || fail "$* ran in 1M"
    [[ ! -s output && ! -e weights.safetensors ]] || fail "$* did some work"
    sed -n 's/.*the process needs at least [0-9]* bytes (\([0-9]*\)M).*/\1/p' errors | grep .
}

# keeps_to MEBIBYTES ARGUMENT...
keeps_to() {
    "$ferry" train "${@:2}" --memory "process=$1M" --json >output 2>errors || fail "${*:2} failed in $1M"
    jq --exit-status ".peak_memory <= $1 * 1048576" output >/dev/null ||
        fail "${*:2} peaked at $(jq .peak_memory output) bytes in $1M"
    rm -f weights.safetensors
}

# The state is most of this job, so a copy of it would not fit. A resume loads it all.
job=(wide --devices cpu --threads 2 --batch 2 --checkpoint wide --resume --checkpoint-every 1
    --output weights.safetensors)
size=$(least "${job[@]}" --steps 2)
keeps_to "$size" "${job[@]}" --steps 2
jq --exit-status ".peak_memory > ($size - 12) * 1048576" output >/dev/null || fail "${size}M is far from the least"
keeps_to "$size" "${job[@]}" --steps 3

# The batch is split, and a simulated device's memory is the process's.
for devices in cpu simnpu; do
    job=(dscnn --devices "$devices" --threads 1 --batch 48 --steps 1)
    size=$(least "${job[@]}")
    keeps_to "$size" "${job[@]}"
done

# The plan and the compiler are most of this one.
job=("$data/language/llama" --devices cpu --threads 1 --lora 2 --data "$data/language/rows.jsonl"
    --validation 0.3 --steps 2 --output adapter --overwrite)
size=$(least "${job[@]}")
keeps_to "$size" "${job[@]}"

# Any larger limit works too, though the plan fills it.
for more in 1 2 3 5; do
    keeps_to $((size + more)) "${job[@]}"
done

# A progressive image is whole in memory while it is decoded.
mkdir -p photos/a photos/b
cp "$data/images/baseline.JPG" photos/a
cp "$data/images/progressive.jpg" photos/b
job=("$data/photos/open.onnx" --devices cpu --threads 1 --data photos --classes 2 --image-size 32)
size=$(least "${job[@]}")
cp "$data/photos/large_progressive.jpg" photos/b
larger=$(least "${job[@]}")
((larger >= size + 10)) || fail "a large progressive image takes the need from ${size}M to only ${larger}M"
keeps_to "$larger" "${job[@]}"

# The tighter of two limits decides.
! "$ferry" plan wide --devices cpu --memory process=1G --memory cpu=1M 2>errors || fail "cpu=1M was ignored"
grep -q 'cpu needs at least' errors || fail "the limit on cpu is not blamed"

! "$ferry" check divnet --devices simnpu --memory process=1G 2>errors || fail "a check took a limit"
grep -q 'cannot keep to a limit' errors || fail "a check does not say why it refuses"

# The losses of a long run are kept in a file.
"$ferry" train divnet --devices cpu --threads 1 --batch 1 --steps 8200 --json >long 2>errors
"$ferry" train divnet --devices cpu --threads 1 --batch 1 --steps 4000 --json >short 2>errors
jq --exit-status --slurp '(.[0].losses | length) == 8200 and .[0].losses[:4000] == .[1].losses' long short >/dev/null ||
    fail "a long run's losses are not whole"
