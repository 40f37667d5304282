# shellcheck shell=bash
# What the checks of the package share.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GXCL_SOCKET_IFNAME="=lo"

adds() {
    [ "$(timeout 60 "$@")" = "42 42" ] || { echo "wrong or no result from: $*"; exit 1; }
}

# Builds the user's project in the folder $1, with the other arguments for CMake, and runs its programs.
consume() {
    cmake -S "$here" -B "$scratch/$1" --log-level=WARNING "${@:2}" >/dev/null
    cmake --build "$scratch/$1" --parallel 2 -- --quiet
    for program in "$scratch/$1"/{c,cxx}_with_{gxcl,static,nccl}; do
        adds "$program"
    done
}
