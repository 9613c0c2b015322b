#!/bin/sh
# Follows docs/plugins.md outside the tree: each stage of examples/plugin, as C and as C++.
set -eu

ferry=$(cd "$1" && pwd)/ferry
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset CUSTOM_DEVICE_BLACK_LIST FERRY_PLUGIN_PATH MAKEFLAGS MAKELEVEL MFLAGS

fail() {
    echo "test_plugin_template: $*" >&2
    exit 1
}

make -s install-headers DESTDIR="$work/root" PREFIX=/opt/ferry
prefix=$work/root/opt/ferry
is_cxx() {
    "${CXX:-c++}" -x c++ -std=c++11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only \
        "$prefix/include/ferry/$1"
}
is_cxx ferry.h
find "$prefix" -type f ! -name plugin.h -delete
cp -R examples/plugin "$work/acme"
cd "$work/acme"
is_cxx plugin.h

run() {
    command=$1
    shift
    "$ferry" "$command" mlp --optimizer momentum --batch 8 --steps 6 --json "$@" >out 2>log ||
        fail "$command $*: $(cat log)"
    tr -d ' \n' <out
}

losses() {
    run train "$@" >json
    sed 's/.*"losses":\[\([^]]*\)\].*/\1/' json | tr ',' '\n'
    echo
}

# The ops that the plan puts on a device, each once.
ops_on() {
    run plan --plugin ./acme.so --devices acme,cpu >json
    tr '{' '\n' <json | sed -n "s/.*\"op\":\"\([a-z_]*\)\",\"device\":\"$1\".*/\1/p" | sort -u |
        xargs
}

losses --devices cpu >expected
for dialect in c c++; do
    for stage in 1 2 3; do
        case="stage $stage as $dialect"
        make -s PREFIX="$prefix" STAGE=$stage DIALECT=$dialect \
            CFLAGS='-O1 -Wall -Wextra -Wpedantic -Werror'
        losses --plugin ./acme.so --devices acme,cpu >got
        paste expected got | awk 'NF { count++; if (!($1 > 0 && ($1 - $2) ^ 2 < 1e-10)) bad = 1 }
            END { exit bad || count != 6 }' || fail "$case trains otherwise: $(paste expected got)"
        "$ferry" conform acme --plugin ./acme.so >log 2>&1 || fail "$case: $(cat log)"
        case $stage in
        1) [ -z "$(ops_on acme)" ] && [ -n "$(ops_on cpu)" ] ;;
        2) [ "$(ops_on acme)" = matmul ] ;;
        3) [ -z "$(ops_on cpu)" ] && grep -q '"internal":0[,}]' json ;;
        esac || fail "$case runs the wrong ops: $(ops_on acme)"
    done
done

FERRY_PLUGIN_PATH=$PWD "$ferry" devices | grep -q '^acme  *simulated NPU' ||
    fail "FERRY_PLUGIN_PATH does not find the device"
echo "test_plugin_template: 3 stages train as the CPU does, as C and as C++"
