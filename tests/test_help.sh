#!/bin/bash
# The man page and the shell's completion know every command, model and flag.
set -euo pipefail

ferry=$1/ferry
page=$(sed 's/\\f[BIR]//g; s/\\[&]//g; s/\\-/-/g' "$1/packaging/ferry.1")

fail() {
    echo "test_help: $*" >&2
    exit 1
}

# shellcheck source=packaging/completion.bash
source "$1/packaging/ferry"

# What is offered for the last word, sorted, on one line.
offered() {
    COMP_WORDS=("$ferry" "$@")
    COMP_CWORD=$#
    _ferry "$ferry" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
    printf '%s\n' "${COMPREPLY[@]}" | sort | xargs
}

expect() {
    local got
    got=$(offered "${@:2}")
    [[ $got == "$1" ]] || fail "'ferry ${*:2}' is completed by '$got', and not '$1'"
}

expect train tr
expect 'adam adamw' train mlp --optimizer ad
expect 'adam adamw' train mlp --optimizer = ad
expect 'bf16 f16 f32' train mlp --precision =
expect 'cpu,simnpu' plan mlp --devices cpu,sim
expect simnpu conform sim
expect llama bench ll
expect tests/onnx/custom/skip.onnx run tests/onnx/custom/skip.
expect --json plan mlp --strict --js
expect '' plan mlp --batch ''
expect '' devices --epo
expect '' nonsense --

# The flags are taken from the source, and so by another way than the page and the completion.
commands=$(offered '' | tr ' ' '\n' | grep -v '^-')
completed=$(for command in $commands; do offered "$command" --; done | xargs)
flags=$(grep -o '{"--[a-z-]*"' cli/flags.c | tr -d '{"')
for flag in $flags; do
    grep -qE -e "^$flag( |\$)" <<<"$page" || fail "the man page lacks $flag"
    [[ " $completed " == *" $flag "* ]] || fail "$flag is never completed"
done
for command in $commands; do
    grep -q "^ferry $command " <<<"$page" || fail "the man page lacks the command $command"
    # The end of each row is the end of a meaning.
    while read -r meaning; do
        [[ $page == *"$meaning"$'\n'* ]] || fail "the man page lacks '$meaning'"
    done < <("$ferry" "$command" --help | sed -n 's/^  .*  \([^ ]\)/\1/p')
done
for variable in $(tests/abi/variables.sh); do
    grep -q "^\.BR\? .*\<$variable\>" <<<"$page" || fail "the man page lacks $variable"
done
echo "test_help: the man page and the completion have all $(wc -w <<<"$flags") flags"
