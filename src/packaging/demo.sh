#!/bin/bash
# `make demo`: a private daemon, warmed at boot, running jobs cold and warm.
set -euo pipefail

PATH=$KJIT_BUILD:$PATH
folder=$(mktemp -d)
export KJIT_SOCKET=$folder/kjit.sock
daemon=

start() {
    kjitd --config config.json --device "$device" --cache-dir cache --log-level warning &
    daemon=$!
}

stop() {
    [[ -z $daemon ]] || { kill "$daemon" && wait "$daemon"; }
    daemon=
}

heading() { printf '\n== %s\n' "$*"; }

# Times a whole new process, from its start to its exit.
show() {
    printf '\n$ kjit %s\n' "$*"
    local begin=${EPOCHREALTIME//[.,]/} status=0
    kjit --text "$@" >output 2>&1 || status=$?
    local us=$((${EPOCHREALTIME//[.,]/} - begin))
    cat output
    printf '[%d.%d ms]\n' $((us / 1000)) $((us % 1000 / 100))
    return $status
}

trap 'stop || true; rm -rf "$folder"' EXIT
cd "$folder"
echo '{"warm": [{"template": "dot", "type": "f32"}, {"template": "reverse", "type": "i32"}]}' \
    >config.json
cat >flip.cu <<'END'
__global__ void flip(T* x, int n) {
    extern __shared__ T tile[];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[n - 1 - threadIdx.x];
}
END
flip=(run flip.cu -e flip -t f32 -g 1 -b 4 'x=1,2,3,4' 4 --shared-bytes)

device=auto
if [[ ! -e /dev/nvidiactl && ! -e /dev/dxg ]]; then
    device=sim
    echo "This machine has no NVIDIA GPU, so the demo uses the sim device: NVRTC compiles"
    echo "each kernel, but the CPU runs it. The times say nothing about a GPU."
fi

heading "Start a private daemon, which compiles dot and reverse as it boots"
start
show wait

heading "Warmed templates need no compile"
show run dot -t f32 a=1,2,3 b=4,5,6
show run reverse -t i32 x=1,2,3,4,5

heading "Your own kernel: cold, then warm"
cat flip.cu
show "${flip[@]}" 16
show "${flip[@]}" 16

heading "A job that cannot work is refused, with the reason"
if show "${flip[@]}" 307200; then exit 1; fi

heading "A new daemon finds the kernel in the cache on disk"
stop
start
show wait
show "${flip[@]}" 16
stop
