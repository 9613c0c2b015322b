#!/bin/sh
# Usage: packaging/debian/prepare.sh VERSION BUILD_PACKAGE...
# Makes debian/ in an unpacked source archive. DEBFULLNAME and DEBEMAIL name the maintainer.
set -eu

version=$1
shift
maintainer="${DEBFULLNAME:-The Ferry authors} <${DEBEMAIL:-nobody@ferry.invalid}>"
from=packaging/debian

mkdir -p debian/source
cp "$from/rules" "$from/lintian-overrides" debian
echo '3.0 (native)' >debian/source/format
sed -e "s|@MAINTAINER@|$maintainer|" -e "s|@BUILD_DEPENDS@|$(printf ', %s' "$@")|" \
    "$from/control.in" >debian/control
cp LICENSE debian/copyright
cat >debian/changelog <<END
ferry ($version) unstable; urgency=medium

  * Ferry $version.

 -- $maintainer  $(date -u -R -r LICENSE)
END
