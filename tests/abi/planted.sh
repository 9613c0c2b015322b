#!/bin/sh
# Usage: tests/abi/planted.sh RELEASE_FOLDER
# Changes a copy of a release's headers in each way that its promise allows or forbids, and sees that
# compare.sh tells them apart.
set -eu

release=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
count=0
symbols=$work/released
sed -n "s/.*<elf-symbol name='function_\([a-z0-9_]*\)'.*/\1/p" "$release/library.abi" >"$symbols"

# plant STATUS WHAT HEADER_EDIT [SYMBOL_EDIT]
plant() {
    rm -rf "$work/include" && cp -R "$release/include" "$work"
    sed -i -e "$3" "$work"/include/ferry/*.h
    sed -e "${4-}" "$symbols" >"$work/symbols"
    if diff -r "$release/include" "$work/include" >/dev/null && cmp -s "$symbols" "$work/symbols"; then
        echo "test-abi: nothing was planted for $2" >&2
        exit 1
    fi
    status=0
    tests/abi/compare.sh "$release/library.abi" "$work/include" "$work/symbols" >"$work/log" 2>&1 ||
        status=$?
    if [ $status != "$1" ]; then
        echo "test-abi: $2 gave $status, and not $1: $(cat "$work/log")" >&2
        exit 1
    fi
    count=$((count + 1))
}

allow() { plant 0 "$@"; }
reject() { plant 3 "$@"; }

# The edit that gives a struct another last field.
append() { printf 's/^} %s;/%s planted;\\n&/' "$1" "${2:-int64_t}"; }

allow 'a new function and type' \
    's/^FERRY_API .*ferry_version(.*/& typedef struct ferry_new { int x; } ferry_new; void ferry_a(ferry_new);/' \
    '1i ferry_a'
allow 'a new enumerator' 's/^} ferry_status;/, FERRY_ERROR_PLANTED\n&/'
allow 'a new macro' 's/^#define FERRY_MAX_RANK.*/&\n#define FERRY_MAX_PLANTED 3/'
allow 'longer options' "$(append ferry_options)"
allow 'a longer driver' "$(append ferry_driver)"
allow 'a longer report' "$(append ferry_op_report)"

reject 'a function that is no longer exported' '' '/^ferry_relu$/d'
reject 'another parameter' 's/ferry_reset(ferry_executor \*executor/&, int planted/'
reject 'another result' 's/size_t ferry_set_trainable/int ferry_set_trainable/'
reject 'a lost const' 's/ferry_entry_create(ferry_program \*program, const/ferry_entry_create(ferry_program *program,/'
reject 'a field in the middle' 's/^    const char \*black_list;/void *planted; &/'
reject 'a field in a hole' 's/^    bool no_fusion;/& bool planted;/'
reject "a field in an older caller's padding" "$(append ferry_window bool)"
reject 'a lost last field' '/^    ferry_rates rates;/d'
reject 'a renamed field' 's/^    bool no_fusion;/bool unfused;/'
reject 'swapped fields' 's/^    double beta1, beta2,/double beta2, beta1,/'
reject 'another type, in a struct that also grew' \
    "s/^    size_t threads;/double threads;/; $(append ferry_options)"
reject 'a longer struct that lies in arrays' "$(append ferry_feed)"
reject 'a longer struct that only plugins use' "$(append ferry_binding)"
reject "another parameter of a driver's function" 's/(\*close)(ferry_device \*device/&, int planted/'
reject "a field in the middle of a plugin's entry" 's/^    uint32_t abi_version;/void *planted; &/'
reject 'an enumerator in the middle' 's/^    FERRY_ADAM,/FERRY_PLANTED, &/'
reject 'a lost last enumerator' '/^    FERRY_LOSS_BCE/d'
reject 'a renamed enumerator' 's/^    FERRY_LOSS_BCE/FERRY_LOSS_BINARY/'
reject 'another flag bit' 's/FERRY_DEVICE_DENSE = 1 << 1/FERRY_DEVICE_DENSE = 1 << 9/'
reject 'another limit' 's/^#define FERRY_MAX_CUSTOM_INPUTS 16/#define FERRY_MAX_CUSTOM_INPUTS 8/'
reject 'a lost macro' '/^#define FERRY_SCHEDULE(/d'
echo "test-abi: all $count planted changes are judged rightly"
