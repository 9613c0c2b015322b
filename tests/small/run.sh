#!/usr/bin/env bash
# Usage: tests/small/run.sh FOLDER [EMULATOR...]
# The small build stands alone, is small, and trains within a board's memory.
set -euo pipefail

small=$1
shift
emulator=("$@")
unset CUSTOM_DEVICE_BLACK_LIST

fail() {
    echo "test-small: $*" >&2
    exit 1
}

# The limit would count an emulator's own memory.
train() (
    [ ${#emulator[@]} -gt 0 ] || ulimit -d $((16 * 1024))
    "${emulator[@]}" "$small/$1" "${@:2}"
)

learns() {
    output=$(train "$@") || fail "$* failed"
    awk '$1 == "step" { if (!first) first = $NF; last = $NF }
         END { exit !(first > 0.5 && last < 0.15) }' <<<"$output" || fail "$* did not learn: $output"
}

learns train
on_cpu=$output
CUSTOM_DEVICE_BLACK_LIST=adam learns train simnpu,cpu
[ "$output" = "$on_cpu" ] || fail "simnpu and the CPU disagree: $output"
learns train_on_many_cores simnpu,cpu
[[ $output == "256 processors"* ]] || fail "the stand-in for many cores was not asked"
[[ $(train train opencl 2>&1) == "there is no device 'opencl'"* ]] || fail "it found a plugin's file"

[[ $(readelf --dynamic "$small/train") == *"no dynamic section"* ]] || fail "it is not static"
needed=$(readelf --wide --symbols "$small/libferry.a" | awk '$7 == "UND" { print $8 }')
grep -qx memcpy <<<"$needed" || fail "cannot list what the library needs"
if grep -E '^(dlopen|hwloc_.*|cblas_.*|protobuf.*|inflate|crc32.*)$' <<<"$needed"; then
    fail "the library needs the above"
fi

own=$(size "$small/libferry.a" | awk 'NR == 2 { print $4 }')
echo "$small: Ferry's own code and data take $own bytes, and all of train $(wc -c <"$small/train")"
[ "$own" -lt 1000000 ] || fail "Ferry's own code must stay under 1 MB"
