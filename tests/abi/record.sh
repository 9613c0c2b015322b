#!/bin/sh
# Usage: tests/abi/record.sh BUILD VERSION
# Records all that a release promises, for run.sh to hold later releases to.
set -eu

build=$1 version=$2
release=tests/abi/releases/$version

fail() {
    echo "record-release: $*" >&2
    exit 1
}

if [ -e "$release" ]; then
    [ -z "$(git tag --list "v$version" "$version" 2>/dev/null)" ] ||
        fail "$version has a tag, so its record is final. Raise the version."
    [ "${REPLACE-}" = "$version" ] ||
        fail "$release exists. Raise the version or, if $version was never released, pass REPLACE=$version."
fi

# A failure leaves any old record whole.
fresh=$build/abi/record
rm -rf "$fresh" && mkdir -p "$fresh" tests/abi/releases
tests/abi/interface.sh "$build" >"$fresh/interface.txt"
tests/abi/stored.sh make "$build/ferry" "$fresh/stored"
rm -rf "$release"
mv "$fresh" "$release"
echo "Recorded $release"
