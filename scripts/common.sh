# shellcheck shell=bash
# Sourced by the other scripts. It moves to the repository's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The separate workspaces share this directory, and every command below uses one set of features,
# so that each dependency is built once.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# shellcheck disable=SC2034
EVERYTHING=(--workspace --all-features)

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 2
}

# Prints "SETUP BACKEND" for each set-up. It reads the source, so that a wrong name fails before any build.
catalogue() {
    sed -n 's/^ *built_in("\([^"]*\)", "\([^"]*\)".*/\1 \2/p' crates/dlock-conformance/src/server/setup.rs
}

setups() { catalogue | cut -d' ' -f1; }

backend_of() {
    local setup backend
    while read -r setup backend; do
        if [[ $setup == "$1" ]]; then
            echo "$backend"
            return
        fi
    done <<<"$(catalogue)"
    die "no set-up is named '$1'; there are: $(setups | xargs)"
}

# Settles DLOCK_SERVERS, so that what is installed is what the tests then use.
choose_mode() {
    case ${DLOCK_SERVERS:-} in
    containers) docker info >/dev/null || die "DLOCK_SERVERS is 'containers', but no Docker engine answers" ;;
    processes) ;;
    '') if docker info &>/dev/null; then DLOCK_SERVERS=containers; else DLOCK_SERVERS=processes; fi ;;
    *) die "DLOCK_SERVERS is '$DLOCK_SERVERS'; it must be 'containers' or 'processes'" ;;
    esac
    export DLOCK_SERVERS
}
