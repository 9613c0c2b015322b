#!/bin/sh
# Usage: tests/abi/run.sh BUILD VERSION
# Holds today's build to the record of each release.
set -eu

build=$(cd "$1" && pwd) version=$2
releases=$PWD/tests/abi/releases
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "test-abi: $*" >&2
    exit 1
}

[ -d "$releases/$version" ] || fail "version $version has no record: run 'make record-release'"

# A function that is declared is there to be linked.
grep -ohE '^FERRY_API [^(]*' include/ferry/*.h | grep -oE 'ferry_\w+$' | grep -vx ferry_plugin_entry |
    LC_ALL=C sort | diff - "$build/abi/symbols" ||
    fail "the headers (<) and the library (>) have different functions"
tests/abi/interface.sh "$build" >"$work/interface.txt"

(cd "$work" && "$build/abi/client" "$build/abi/plugin.so" \
    "$releases/1.0.0/stored/mlp.script.onnx")
FERRY_PLUGIN_PATH=$build/abi/plugin.so CUSTOM_DEVICE_BLACK_LIST=momentum "$build/ferry" \
    train divnet --devices frozen --steps 3 --json >"$work/frozen" 2>"$work/log" ||
    fail "$(cat "$work/log")"
"$build/ferry" train divnet --devices cpu --steps 3 --json 2>/dev/null |
    jq --exit-status --slurpfile frozen "$work/frozen" '$frozen[0] as $frozen
        | $frozen.bytes_per_step.internal == 2 * 4 * 4482
        and ([.losses, $frozen.losses] | transpose | all(.[0] - .[1] | fabs < 1e-6))' >/dev/null ||
    fail "ferry does not train rightly with the plugin: $(cat "$work/frozen")"

for release in "$releases"/*; do
    name=${release##*/}
    lost=$(LC_ALL=C comm -23 "$release/interface.txt" "$work/interface.txt")
    [ -z "$lost" ] || fail "$name promised these, which no longer hold:
$lost"

    tests/abi/stored.sh open "$build/ferry" "$release/stored"
    echo "test-abi: the $(wc -l <"$release/interface.txt") promises and the stored files of $name hold"
done

# A new version of a format needs files of its own.
format_of() {
    grep -ahoE '"ferry.format": ?"[^"]*"|^version [0-9]+' "$@" | sort -u
}
tests/abi/stored.sh make "$build/ferry" "$work/stored"
format_of "$releases"/*/stored/* >"$work/kept"
format_of "$work"/stored/* >"$work/written"
[ "$(grep -cFxf "$work/kept" "$work/written")" = "$(wc -l <"$work/written")" ] ||
    fail "no release has a file of each of these formats: $(cat "$work/written")"
