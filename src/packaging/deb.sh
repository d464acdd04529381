#!/bin/bash
# `make deb`: one package of all that `make install` delivers.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/kjit
architecture=$(dpkg --print-architecture)
libdir=/usr/lib/$(dpkg-architecture -q DEB_HOST_MULTIARCH)
package=${DEB:-$KJIT_BUILD/kjit_${VERSION}_$architecture.deb}

umask 022
DESTDIR=$root PREFIX=/usr LIBDIR=$libdir SYSCONFDIR=/etc src/packaging/install.sh install >/dev/null
mv "$root/usr/share/systemd/user" "$root/usr/lib/systemd"
mv "$root/usr/share/zsh/"{site-functions,vendor-completions}
rmdir "$root/usr/share/systemd"
gzip -9n "$root"/usr/share/man/*/*
binaries=("$root"/usr/bin/* "$root$libdir/libkjit.so.$VERSION")
strip --strip-unneeded "${binaries[@]}" "$root$libdir/libkjit.a"

install -D -t "$root/DEBIAN" src/packaging/debian/*
echo /etc/kjit/config.json >"$root/DEBIAN/conffiles"
echo activate-noawait ldconfig >"$root/DEBIAN/triggers"
echo "libkjit ${SONAME##*.} kjit (>= $VERSION)" >"$root/DEBIAN/shlibs"
touch "$work/debian/control"
depends=$(env -C "$work" dpkg-shlibdeps -O "${binaries[@]}")
cat >"$root/DEBIAN/control" <<END
Package: kjit
Version: $VERSION
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: ${depends#*=}
Suggests: g++, libcjson-dev
Section: devel
Priority: optional
Description: service that compiles, caches and runs CUDA kernels
 The kjitd daemon, the kjit command and the libkjit client library.
END
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package"
