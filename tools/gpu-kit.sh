#!/usr/bin/env bash
# Usage: tools/gpu-kit.sh GENERATED KIT
# On Debian, gathers what tools/gpu-report.sh needs on a machine that has only gcc and make.
set -euo pipefail
generated=$1 kit=$2
triplet=$(cc -print-multiarch)

rm -rf "$kit"
mkdir -p "$kit/include" "$kit/lib"
cp -R "$generated" "$kit/generated"

dpkg --listfiles libuv1-dev libhwloc-dev zlib1g-dev libjansson-dev libprotobuf-c-dev check \
    libutf8proc-dev opencl-c-headers libclblast-dev | grep '^/usr/include/.*\.h$' | while read -r header; do
    name=${header#/usr/include/}
    install -D -m 644 "$header" "$kit/include/${name#"$triplet"/}"
done

linked=(uv hwloc z jansson protobuf-c utf8proc subunit)
for name in "${linked[@]}"; do
    file=$(cc -print-file-name="lib$name.so")
    soname=$(objdump -p "$file" | awk '$1 == "SONAME" {print $2}')
    cp -L "$file" "$kit/lib/$soname"
    ln -s "$soname" "$kit/lib/lib$name.so"
done
# These are loaded, or needed by the others. The C and C++ libraries are the machine's own.
for file in libcheck_pic.a libclblast.so.1 libOpenCL.so.1 libudev.so.1; do
    cp -L "$(cc -print-file-name="$file")" "$kit/lib"
done
echo "-lcheck_pic ${linked[*]/#/-l} -ldl -lm" >"$kit/libraries"
