#!/bin/bash
# Writes the man page of kjit, kjitd or libkjit, from their --help and from the header.
set -euo pipefail

escape() { sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" -e 's/^\./\\\&./'; }

verbatim() { printf '.PP\n.EX\n%s\n.EE\n' "$(escape)"; }

# "Heading:" lines start parts, "  term  text" rows make lists, and other indented lines are examples.
from_help() {
    "$KJIT_BUILD/$1" "${@:2}" --help | escape | awk -v heading="${2:+.B}" '
        function leave() { if (example) print ".EE"; example = 0 }
        /^$/ { leave(); print ".PP"; next }
        sub(/^Usage: /, "") { print ".B " $0 "\n.PP"; next }
        /^[A-Z][a-z ]*:$/ { part = $0; print (heading ? heading : ".SS") " " $0; next }
        /^ +\\-/ || (part == "Commands:" && /^  /) {
            sub(/^ +/, ""); cut = match($0, /  +|$/)
            print ".TP\n.B " substr($0, 1, cut - 1) "\n" substr($0, cut + RLENGTH); next
        }
        sub(/^        +/, "") { print; next }
        /^  / && !example { print ".EX"; example = 1 }
        { print }
        END { leave() }'
}

start() {
    printf '.TH %s %s %s "kjit %s"\n.SH NAME\n%s \\- %s\n.SH DESCRIPTION\n' "${1^^}" "$2" \
        "$(date -u -r include/kjit.h +%F)" "$VERSION" "$1" "$3"
}

case $1 in
kjit)
    start kjit 1 "compile and run CUDA kernels through kjitd"
    from_help kjit
    echo .SH COMMANDS
    "$KJIT_BUILD/kjit" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\( [a-z]\+\)\?\).*/\1/p' |
        while read -ra command; do
            echo ".SS kjit ${command[*]}"
            from_help kjit "${command[@]}"
        done
    ;;
kjitd)
    start kjitd 1 "the CUDA kernel compiler service"
    from_help kjitd
    printf '.SH CONFIGURATION\nThis example has every key.\n'
    verbatim <config.example.json
    ;;
libkjit)
    start libkjit 3 "run CUDA kernels through kjitd, from C and C++"
    verbatim <include/kjit.h
    echo .SH EXAMPLES
    verbatim <docs/examples/embed.c
    ;;
esac
printf '.SH SEE ALSO\n.BR kjit (1),\n.BR kjitd (1),\n.BR libkjit (3),\nand the manual in\n.I %s\n' \
    "$(escape <<<"$PREFIX/share/doc/kjit")"
