#!/usr/bin/env bash
# The parts of `make bench` that need no peer still run, and count what they mean to. No time is
# judged.
set -euo pipefail
build=$1

expect() {
    grep -qF -- "$2" <<<"$1" || { printf 'Expected "%s" in:\n%s\n' "$2" "$1" >&2 && exit 1; }
}

expect "$("$build/bench/chain" idle '' </dev/null)" '"launches": 1000, "copies": 2,'
expect "$("$build/bench/chain" idle,idle2 idle:abs </dev/null)" '"launches": 1000, "copies": 2000,'
expect "$("$build/bench/scaled" online 1 2 2 </dev/null)" '"losses": ['

if ! command -v python3 >/dev/null; then
    echo "Skipped: the benchmark's tables, which need python3."
    exit
fi
tables=$(python3 -B bench/run.py --build "$build" --only fallback link executor \
    --threads 1 --rounds 1 --seconds 0.01)
expect "$tables" 'of 1,881,168 bytes'
expect "$tables" '| the device waits | hidden |'
expect "$tables" '| copy to or from it'
echo "test_bench: passed"
