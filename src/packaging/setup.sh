#!/bin/bash
# The Makefile's set-up steps. Each says what it installs, and needs no network when all is there.
set -euo pipefail

OLDEST_CUDA=12080
FIRST_CUDA_13_DRIVER=580

# g++ builds the sim device's kernels.
declare -A packages=(
    [build]="gcc g++ libcjson-dev libhiredis-dev libssl-dev libsystemd-dev libuv1-dev uthash-dev"
    [python]="python3-dev python3-venv"
    [test]="dpkg-dev git groff-base jq libcmocka-dev pkg-config procps redis-tools socat"
    [ci]="systemd zsh"
    [lint]="clang-format clang-tidy shellcheck"
    [fuzz]="clang libclang-rt-dev"
    [deb]="dpkg-dev"
)

sudo=()
((EUID == 0)) || sudo=(sudo)

apt_get() {
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

install_packages() {
    local missing=() package
    if ! command -v apt-get >/dev/null; then
        echo "This system has no apt; kjit needs what Debian calls: ${packages[$1]}"
        return
    fi
    for package in ${packages[$1]}; do
        dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with ${sudo[*]:+sudo }apt-get (make SETUP=0 installs nothing): ${missing[*]}"
    apt_get update
    apt_get install --no-install-recommends "${missing[@]}"
}

# The packages of these two would each start a service, so only the programs are taken.
provide_program() {
    local name=$1 path=$2 package=promtool
    if command -v "$name" >/dev/null; then
        ln -s "$(command -v "$name")" "$path"
    elif [[ $name == redis-server ]]; then
        ln -s /usr/bin/redis-check-rdb "$path" # one binary, which goes by the name that it is given
    else
        apt_get update
        apt-cache show promtool 2>/dev/null | grep -q ^Filename || package=prometheus
        echo "Unpacking promtool from the package $package into $path"
        cd "$(dirname "$path")"
        apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
        dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xm --strip-components 3 ./usr/bin/promtool
        rm "$package"_*.deb
    fi
}

# The venv sees the system's packages, so that tests and benchmarks find CuPy and PyTorch.
pip_install() {
    local venv=$1 requirements=$2 target=${3-}
    [[ -x $venv/bin/pip ]] || python3 -m venv --system-site-packages "$venv"
    echo "Installing with pip into ${target:-$venv}: $(sed 's/#.*//' "$requirements" | xargs)"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements" \
        ${target:+--no-deps --target "$target"}
}

# NVIDIA's wheels each hold a part of a toolkit's include/ and lib/.
fetch_cuda() {
    local toolkit=$3 wheels=$3.wheels
    rm -rf "$toolkit" "$wheels"
    pip_install "$1" "$2" "$wheels"
    mkdir -p "$toolkit/lib" "$toolkit/licenses"
    mv "$wheels"/nvidia/*/lib/libnvrtc{,-builtins}.so.* "$toolkit/lib"
    for info in "$wheels"/*.dist-info; do
        find "$info" -iname 'license*' -type f -exec cp {} "$toolkit/licenses/$(basename "$info" .dist-info)" \;
    done
    find "$wheels" -name __pycache__ -prune -exec rm -r {} + -o -name __init__.py -exec rm {} +
    cp -r "$wheels"/nvidia/*/include "$toolkit"
    rm -r "$wheels"
}

# Prints the first toolkit that has NVRTC and is new enough.
find_cuda() {
    local home version nvcc
    nvcc=$(realpath -q "$(command -v nvcc)") || true
    for home in "${CUDA_HOME-}" /usr/local/cuda "${nvcc%/bin/nvcc}"; do
        [[ $home && -f $home/include/nvrtc.h ]] || continue
        version=$(awk '$2 == "CUDA_VERSION" { print $3 }' "$home/include/cuda.h")
        if ((version >= OLDEST_CUDA)); then
            realpath -s "$home"
            return
        fi
    done
}

choose_cuda() {
    local driver
    driver=$(cat /sys/module/nvidia/version 2>/dev/null) || driver=$FIRST_CUDA_13_DRIVER
    echo $((${driver%%.*} < FIRST_CUDA_13_DRIVER ? 12 : 13))
}

case $1 in
apt) install_packages "$2" ;;
program) provide_program "$2" "$3" ;;
pip) pip_install "$2" "$3" ;;
cuda) fetch_cuda "$2" "$3" "$4" ;;
find-cuda) find_cuda ;;
choose-cuda) choose_cuda ;;
esac
