#!/bin/sh
# Installs Ferry from a git clone, from the source archive and from the Debian package, deletes each
# source tree, and then uses what was installed. What it tests is the last commit.
set -eu

project=$PWD
work=$(mktemp -d)
package_is_installed=
clean_up() {
    [ -z "$package_is_installed" ] || dpkg --purge ferry >/dev/null
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' HUP INT TERM
unset MAKEFLAGS MAKELEVEL MFLAGS BUILD PREFIX DESTDIR BLAS SOURCE_DATE_EPOCH LD_LIBRARY_PATH \
    FERRY_PLUGIN_PATH CUSTOM_DEVICE_BLACK_LIST
jobs=-j$(nproc)

fail() {
    echo "test-install: $*" >&2
    exit 1
}

# Shows a command's output only if it fails.
quietly() {
    "$@" >"$work/log" 2>&1 || fail "$* failed: $(tail -n 40 "$work/log")"
}

# Runs a program from elsewhere with an empty environment. Its last loss must be below its first.
learns() {
    (cd / && quietly env -i "$@")
    sed -n 's/.*loss  *\([0-9][0-9.]*\).*/\1/p' "$work/log" |
        awk 'NR == 1 { first = $1 } { last = $1 } END { exit !(last < first) }' ||
        fail "$* does not learn: $(cat "$work/log")"
}

# use PREFIX: the command, and the example in each way to build it.
use() {
    learns "$1/bin/ferry" train mlp --devices simnpu,cpu --black-list adam --batch 4 --steps 20
    grep -q 'simnpu (simulated)' "$work/log" || fail "ferry in $1 does not train on simnpu"

    rm -rf "$work/user" && mkdir "$work/user" && cd "$work/user"
    cp "$1/share/doc/ferry/examples/train.c" "$project/tests/install/CMakeLists.txt" .
    shared=$(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs ferry)
    static=$(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --static --cflags --libs ferry)
    # pkg-config quotes its words for a shell.
    eval "quietly cc train.c $shared -o shared"
    eval "quietly cc train.c -l:libferry.a -Wl,--as-needed $static -o static"
    quietly cmake -B cmake -DCMAKE_PREFIX_PATH="$1"
    quietly cmake --build cmake
    for program in shared static cmake/shared cmake/static; do
        linked=static
        ! readelf --dynamic $program | grep -q 'NEEDED.*\[libferry\.so\.2\]' || linked=shared
        [ $linked = "${program#*/}" ] || fail "$program is $linked"
        learns "$PWD/$program"
        learns "$PWD/$program" simnpu,cpu
    done
    cd "$work"
}

list() {
    find "$1" -printf '%y %m %P\n' | sort
}

# ---- A git clone: built first, then installed in a prefix that others share ----

cd "$work"
if [ -e "$project/.git" ]; then
    quietly git clone "$project" clone
    quietly make -C clone dist
    (umask 077 && quietly git clone clone second)
    quietly env TZ=Asia/Tokyo make -C second dist
    cmp clone/build/ferry-*.tar.gz second/build/ferry-*.tar.gz || fail "two clones' archives differ"
else
    echo "skipped: the git clone, since this tree is not one. A copy stands in for it."
    quietly make -C "$project" dist BUILD="$work/copy"
    mkdir clone && tar -xf copy/ferry-*.tar.gz -C clone --strip-components=1
    quietly make -C clone dist
fi
cp clone/build/ferry-*.tar.gz archive.tar.gz

prefix=$work/shared-prefix
mkdir -p "$prefix/bin" "$prefix/lib/ferry-plugins" "$prefix/lib/pkgconfig" "$prefix/lib/cmake" \
    "$prefix/include" "$prefix/share/man/man1" "$prefix/share/bash-completion/completions" \
    "$prefix/share/doc"
chmod 2775 "$prefix/bin"
for other in libferry-other ferry-plugins/acme ferry-plugins/cpu ferry-plugins/ranks; do
    touch "$prefix/lib/$other.so"
done
list "$prefix" >before
quietly make -C clone "$jobs" CFLAGS=-O0
touch built
quietly make -C clone install PREFIX="$prefix"
[ -z "$(find clone -newer built)" ] || fail "make install wrote in the tree after make"
quietly make -C clone uninstall PREFIX="$prefix"
list "$prefix" | diff before - || fail "make uninstall did not leave the prefix as it was"

prefix="$work/an unusual prefix"
(umask 077 && quietly make -C clone install PREFIX="$prefix")
[ -z "$(find "$prefix" ! -perm -o=r)" ] || fail "others cannot read what was installed"
rm -rf clone second
use "$prefix"
# With no run path, only the static library itself can know where the plugins are.
# shellcheck disable=SC2046 # one word for each library
quietly cc user/train.c -I"$prefix/include" "$prefix/lib/libferry.a" -o user/by-hand \
    $(sed -n 's/^Libs.private://p' "$prefix/lib/pkgconfig/ferry.pc")
learns "$work/user/by-hand" simnpu,cpu
mv "$prefix" moved
use "$work/moved"
quietly mandoc -T lint -W warning moved/share/man/man1/ferry.1
echo "test-install: from a git clone, also once the prefix has moved"

# ---- The archive: staged, with given tools and flags, and no git or optional runtime ----

mkdir archive tools
tar -xf archive.tar.gz -C archive --strip-components=1
cat >tools/compiler <<END
#!/bin/sh
echo "\$*" >>$work/commands
exec $(command -v cc) "\$@"
END
cat >tools/pkg-config <<END
#!/bin/sh
case "\$*" in *openblas* | *mpi*) exit 1 ;; esac
exec $(command -v pkg-config) "\$@"
END
for tool in git mpicc; do
    ln -s /bin/false tools/$tool
done
chmod +x tools/compiler tools/pkg-config
# Headers that cannot be used stand for absent ones.
echo '#error absent' | tee tools/cblas.h tools/clblast_c.h >tools/mpi.h
quietly env PATH="$work/tools:$PATH" make -C archive "$jobs" install DESTDIR="$work/stage" \
    PREFIX=/opt/ferry CC=compiler CPPFLAGS="-I$work/tools" CFLAGS='-O0 -fno-ident' LDFLAGS=-Wl,-z,now
grep -e ' -c ' commands >compiles
grep -e ' -o ' commands | grep -v -e ' -c ' -e ' -r ' >links
[ "$(wc -l <compiles)" = "$(find archive/build -name '*.d' -o -name '*_schema.o' | wc -l)" ] ||
    fail "CC does not compile everything"
[ "$(wc -l <links)" = "$(find stage -type f -perm -u=x | wc -l)" ] ||
    fail "CC does not link everything"
! grep -v -e "-I$work/tools .* -fno-ident" compiles || fail "CPPFLAGS or CFLAGS is ignored"
! grep -v -e '-fno-ident .*-z,now' links || fail "CFLAGS or LDFLAGS is ignored in a link"
! find stage ! -type d | grep -v '^stage/opt/ferry/' || fail "files lie outside PREFIX"
! grep -rl "$work/stage" stage || fail "DESTDIR is written in what was installed"
quietly env PATH="$work/tools:$PATH" make -C archive dist
cmp archive.tar.gz archive/build/ferry-*.tar.gz || fail "the archive does not make itself again"

quietly make -C archive deb CFLAGS='-O0 -g0'
mv archive/build/ferry_*.deb ferry.deb
rm -rf archive
use "$work/stage/opt/ferry"
echo "test-install: from the archive"

# ---- The package ----

! dpkg-deb --field ferry.deb Depends Recommends | grep -iE 'mpi|opencl|clblast|cuda|onnx' ||
    fail "the package forces a runtime on its users"
for plugin in simnpu cuda opencl ort mpi; do
    dpkg-deb --contents ferry.deb | grep "/ferry-plugins/$plugin.so" >/dev/null ||
        fail "the package lacks the $plugin plugin"
done
quietly lintian --allow-root --fail-on error,warning ferry.deb
if [ "$(id -u)" = 0 ] && ! dpkg-query --status ferry >/dev/null 2>&1; then
    package_is_installed=yes
    quietly dpkg --install ferry.deb
    use /usr
    echo "test-install: from the package"
else
    dpkg-deb --extract ferry.deb unpacked
    use "$work/unpacked/usr"
    echo "test-install: from the package, only unpacked: installing needs root, and no Ferry there"
fi
