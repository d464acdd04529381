#!/bin/sh
# Writes the C table behind src/base/embedded.h, for the files given as arguments.
set -eu
echo '#include "base/embedded.h"'
index=0
for path; do
    printf '__asm__(".section .rodata\\nembedded_%d: .incbin \\"%s\\"\\n.byte 0\\n.previous");\n' "$index" "$path"
    printf 'extern const char embedded_%d[] __attribute__((visibility("hidden")));\n' "$index"
    index=$((index + 1))
done
echo 'const struct embedded_file embedded_files[] = {'
index=0
for path; do
    printf '    {"%s", embedded_%d, %d},\n' "$path" "$index" "$(wc -c <"$path")"
    index=$((index + 1))
done
echo '    {0},'
echo '};'
