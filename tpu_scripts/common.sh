# shellcheck shell=bash
# Shared by slice.sh and gke.sh: settings, dry runs, and the bundle that goes to each worker.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bundle=$(mktemp -d)
trap 'rm -rf "$bundle"' EXIT

fail() {
  echo "error: $*" >&2
  exit 2
}

need() {
  for name; do [[ -n ${!name:-} ]] || fail "set $name (see docs/tpu.md)"; done
}

# Runs a cloud command or, in a dry run, prints it.
run() {
  if [[ -n $dry_run ]]; then printf '%q ' "$@" && echo; else "$@"; fi
}

# Fills $bundle/jax-pruner with the code, the config and the job's settings.
make_bundle() {
  need LABELLED RUN CONFIG
  for path in "$LABELLED" "$RUN" ${VALID:+"$VALID"}; do
    [[ $path == gs://* ]] || fail "$path must be a gs:// path: a slice's disks do not outlive it"
  done
  [[ -f $CONFIG ]] || fail "CONFIG is $CONFIG, which is not a file"
  local folder=$bundle/jax-pruner
  mkdir -p "$folder"
  cp -R "$repository"/{pyproject.toml,README.md,jax_pruner,converters,tpu_scripts} "$folder"
  cp "$CONFIG" "$folder/config.yaml"
  printf '%s=%q\n' LABELLED "$LABELLED" VALID "${VALID:-}" RUN "${RUN%/}" \
    MODEL_CACHE "${MODEL_CACHE:-}" >"$folder/job.env"
}

# dispatch "COMMAND..." [--dry-run] COMMAND
dispatch() {
  local commands=$1 command=""
  shift
  dry_run=""
  for word; do
    if [[ $word == --dry-run ]]; then
      dry_run=1
    elif [[ -z $command && " $commands " == *" $word "* ]]; then
      command=$word
    else
      fail "usage: $0 [--dry-run] ${commands// /|}"
    fi
  done
  [[ -n $command ]] || fail "usage: $0 [--dry-run] ${commands// /|}"
  need PROJECT ZONE
  NAME=${NAME:-jax-pruner}
  [[ $NAME =~ ^[a-z][a-z0-9-]{0,21}$ ]] || fail "NAME takes up to 22 of a-z, 0-9 and -"
  [[ ${SPOT:-0} == [01] ]] || fail "SPOT must be 0 or 1"
  # shellcheck disable=SC2034
  place=(--project="$PROJECT" --zone="$ZONE")
  MAX_RESTARTS=${MAX_RESTARTS:-20}
  "$command"
}
