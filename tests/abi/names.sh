#!/bin/sh
# Usage: tests/abi/names.sh INCLUDE_FOLDER
# Prints each header, and each function, type, enumerator and macro that the headers declare.
set -eu

cd "$1"
printf 'header %s\n' ferry/*.h
cat ferry/*.h | cc -fpreprocessed -dD -E -P -w - | grep -oE '\<(ferry|FERRY)_\w+' |
    grep -vE '_PRIVATE_|_H$' | sort -u | sed 's/^/name /'
