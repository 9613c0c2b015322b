#!/bin/sh
# Usage: tests/abi/compare.sh RELEASED_ABI INCLUDE_FOLDER SYMBOL_FILE
# Exits with 0 if the headers and symbols keep that release's promise. With 3, it prints the breaks.
set -eu

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tests/abi/describe.sh "$2" "$3" >"$work/whole.abi"
awk -f tests/abi/prune.awk tests/abi/growable.txt "$1" "$work/whole.abi" >"$work/pruned.abi"
# What abidiff calls harmless, such as a renamed field, breaks a program's source.
status=0
abidiff --no-default-suppression --no-added-syms --harmless "$1" "$work/pruned.abi" \
    >"$work/report" || status=$?
[ $status = 0 ] || cat "$work/report"
# Its two lowest bits are for failures of its own.
[ $((status & 3)) = 0 ] || exit 1
[ $status = 0 ] || exit 3
