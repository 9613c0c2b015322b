#!/bin/sh
# Prints the environment variables that the library, the command and the plugins read.
set -eu

# A name is in the call, or else in a macro of the same file whose name ends in VARIABLE.
find . \( -path './build' -o -path ./tests -o -path ./examples \) -prune -o -name '*.c' -exec \
    grep -ohE '(getenv\(|define [A-Z_]*VARIABLE )"[A-Z0-9_]+"' {} + | cut -d '"' -f 2 | sort -u
