#!/bin/sh
# Prints a line of JSON for each .npy file in a folder: its name, its range and its histogram.
folder=${1:?usage: histograms.sh FOLDER [BINS]}
bins=${2:-10}

extreme() {
    reply=$(kjit run reduce "x=@$1" "op=$2") && printf '%s' "$reply" | jq '.outputs.result.data[0]'
}

histogram() {
    low=$(extreme "$1" min) && high=$(extreme "$1" max) &&
        range=$(jq -nc "[$low, $high] | if .[0] == .[1] then [.[0] - 0.5, .[1] + 0.5] else . end") &&
        reply=$(kjit run histogram "x=@$1" "bins=$bins" "range=$range") &&
        printf '%s' "$reply" | jq -c --arg file "${1##*/}" --argjson range "$range" \
            '{$file, $range, counts: .outputs.counts.data}'
}

status=0
for file in "$folder"/*.npy; do
    histogram "$file" || {
        printf 'histograms.sh: skipped %s\n' "$file" >&2
        status=1
    }
done
exit $status
