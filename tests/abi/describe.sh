#!/bin/sh
# Usage: tests/abi/describe.sh INCLUDE_FOLDER SYMBOL_FILE
# Prints abidw's description of the public headers, and of the functions that the file lists.
#
# The library's own debugging information would lack the structs that only plugins use, and would
# hold private ones. So abidw reads a probe, which has a variable for each function, type, macro
# and header. A constant's value is in the length of an array.
set -eu

headers=$(cat "$1"/ferry/*.h)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

names() {
    printf '%s\n' "$headers" | sed -nE "s/$1/\\1/p" | sort -u
}

{
    for header in "$1"/ferry/*.h; do
        echo "#include <ferry/${header##*/}>"
        echo "char header_$(basename "$header" .h);"
    done
    { cat "$2" && echo ferry_plugin_entry && names '^static inline .*[ *](ferry_\w+)\(.*'; } |
        sort -u | sed 's/.*/__typeof__(&) *function_&;/'
    { names '^} (ferry_\w+);.*' && names '^typedef .* (ferry_\w+);.*'; } | sed 's/.*/& *type_&;/'
    names '^#define (FERRY_\w+)[ (].*' | grep -v _PRIVATE_ | sed 's/.*/char macro_&;/'
    { names '^#define (FERRY_\w+) [0-9].*' && names '^    (FERRY_\w+) = .*'; } | grep -v VERSION |
        sed 's/.*/char (*value_&)[& + 1];/'
} >"$work/probe.c"

gcc -std=c11 -g -shared -fPIC -nostdlib -I"$1" "$work/probe.c" -o "$work/probe.so"
abidw --no-architecture --no-corpus-path --no-comp-dir-path --no-elf-needed --no-show-locs \
    --short-locs "$work/probe.so"
