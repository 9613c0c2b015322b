#!/bin/bash
# examples/stream.c learns, and after a kill goes on from its checkpoint.
set -euo pipefail
stream=$(realpath "$1/examples/stream")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
mkfifo lines

# Prints the example's first line, and then kills it.
first_line() {
    CUSTOM_DEVICE_BLACK_LIST=signum "$stream" "$1" 2>lines &
    head -n 1 lines
    kill -KILL $! 2>/dev/null || true
    wait $! 2>/dev/null || true
}

first=$(first_line simnpu,cpu)
second=$(first_line cpu)
if [[ $first != "step 1000: class 1" || ! $second =~ ^step\ ([2-9]|[0-9]{2,})000:\ class\ 1$ ]]; then
    echo "test_stream_example: it printed '$first', and after a kill '$second'" >&2
    exit 1
fi
