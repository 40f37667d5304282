# shellcheck shell=bash
# The set-up and the functions that the checks in this folder share.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GXCL_SOCKET_IFNAME="=lo"

fail() {
    echo "$*" >&2
    exit 1
}

# expect_sum COMMAND...: the command must print the result of the all-reduce in sum.c.
expect_sum() {
    [ "$(timeout 60 "$@")" = "42 42" ] || fail "wrong or no result from: $*"
}

# check_user_project NAME CMAKE_OPTION...: builds the project in this folder into $scratch/NAME, and runs its programs.
check_user_project() {
    local build=$scratch/$1
    shift
    cmake -S "$here" -B "$build" --log-level=WARNING "$@" >/dev/null
    cmake --build "$build" --parallel 2 -- --quiet
    for program in "$build"/{c,cxx}_with_{gxcl,static,nccl}; do
        expect_sum "$program"
    done
}
