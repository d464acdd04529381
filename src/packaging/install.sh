#!/bin/bash
# `make install` and `make uninstall`, from one list of files. The Makefile exports the variables.
set -euo pipefail

here=src/packaging
config=$SYSCONFDIR/kjit/config.json
bundled_cuda=$DESTDIR$PREFIX/lib/kjit/cuda

# Calls `$1 MODE PATH COMMAND...` for each file; the command prints its contents.
each_file() {
    local share=$PREFIX/share program page
    for program in kjit kjitd; do
        $1 755 "$PREFIX/bin/$program" cat "$KJIT_BUILD/$program"
        $1 644 "$share/man/man1/$program.1" $here/man.sh $program
        $1 644 "$share/bash-completion/completions/$program" cat $here/completion/kjit.bash
    done
    $1 644 "$share/zsh/site-functions/_kjit" cat $here/completion/_kjit
    $1 644 "$share/man/man3/libkjit.3" $here/man.sh libkjit
    $1 644 "$PREFIX/include/kjit.h" cat include/kjit.h
    $1 644 "$LIBDIR/libkjit.a" cat "$KJIT_BUILD/libkjit.a"
    $1 644 "$LIBDIR/libkjit.so.$VERSION" cat "$KJIT_BUILD/libkjit.so"
    $1 link "$LIBDIR/$SONAME" "libkjit.so.$VERSION"
    $1 link "$LIBDIR/libkjit.so" "$SONAME"
    $1 644 "$LIBDIR/pkgconfig/kjit.pc" fill '' $here/kjit.pc
    $1 644 "$PREFIX/lib/sysusers.d/kjit.conf" cat $here/systemd/sysusers.conf
    $1 644 "$PREFIX/lib/systemd/system/kjitd.socket" cat $here/systemd/system.socket
    $1 644 "$PREFIX/lib/systemd/system/kjitd.service" fill "$config" $here/systemd/{common,system}.service
    $1 644 "$share/systemd/user/kjitd.socket" cat $here/systemd/user.socket
    $1 644 "$share/systemd/user/kjitd.service" fill %E/kjit/config.json $here/systemd/{common,user}.service
    $1 644 "$share/doc/kjit/copyright" cat LICENSE
    while read -r page; do
        $1 644 "$share/doc/kjit/$page" cat "$page"
    done < <(find ./*.md config.example.json docs -type f -not -name '*.pyc')
}

# Prints files with their @NAMES@ filled in; $1 is @CONFIG@.
fill() {
    local text rpath=
    # The loader does not search most prefixes.
    [[ $PREFIX == /usr ]] || rpath="\"-Wl,-rpath,\${libdir}\""
    text=$(cat "${@:2}")
    text=${text//@CONFIG@/"$1"} text=${text//@RPATH@/"$rpath"} text=${text//@VERSION@/"$VERSION"}
    text=${text//@LIBDIR@/"$LIBDIR"}
    printf '%s\n' "${text//@PREFIX@/"$PREFIX"}"
}

# A rename, so that a daemon that is running keeps its own binary.
put() {
    local mode=$1 path=$DESTDIR$2
    mkdir -p "$(dirname "$path")"
    if [[ $mode == link ]]; then
        ln -sf "$3" "$path"
    else
        "${@:3}" >"$path.new"
        chmod "$mode" "$path.new"
        mv -f "$path.new" "$path"
    fi
}

remove() { rm -f "$DESTDIR$2"; }

umask 022
rm -rf "$bundled_cuda"
case $1 in
install)
    each_file put
    [[ -e $DESTDIR$config ]] || put 644 "$config" cat $here/systemd/config.json
    if [[ $FETCHED_CUDA ]]; then
        mkdir -p "$bundled_cuda"
        cp -r "$FETCHED_CUDA/." "$bundled_cuda"
        chmod -R a+rX "$bundled_cuda"
    fi
    echo "Installed kjit $VERSION under $DESTDIR$PREFIX${FETCHED_CUDA:+, with the fetched NVRTC}."
    ;;
uninstall)
    each_file remove
    # A configuration that was edited stays.
    ! cmp -s $here/systemd/config.json "$DESTDIR$config" || remove 644 "$config"
    for folder in "$PREFIX"/{lib,share/doc}/kjit "$SYSCONFDIR/kjit"; do
        [[ ! -d $DESTDIR$folder ]] || find "$DESTDIR$folder" -type d -empty -delete
    done
    ;;
esac
