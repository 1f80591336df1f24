#!/usr/bin/env bash
# Runs on every TPU host: install, job (in the foreground), start (detached) or status.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$HOME/jax-pruner-venv
lock=$HOME/jax-pruner.lock
result=$HOME/jax-pruner.status

install() {
  # TPU images may come with an older Python; uv brings 3.14.
  python3 -m pip install --quiet --upgrade --target "$HOME/jax-pruner-uv" uv
  local uv=$HOME/jax-pruner-uv/bin/uv
  "$uv" venv --quiet --allow-existing --python 3.14 "$venv"
  # The project's own bound on jax applies to this extra too.
  "$uv" pip install --quiet --python "$venv" --reinstall-package jax-pruner . 'jax[tpu]' \
    gcsfs google-cloud-storage
}

# Runs jax-pruner, passing SIGTERM on so that it can save.
step() {
  "$venv/bin/jax-pruner" "$@" &
  local child=$!
  trap 'kill -TERM "$child"; wait "$child" || true; exit 143' TERM
  wait "$child"
}

# Each step does only what is missing, so the same job resumes.
job() {
  # shellcheck source=/dev/null
  source job.env
  export JAX_PRUNER_PLATFORM=tpu JAX_COMPILATION_CACHE_DIR=$RUN/compiled
  [[ -z $MODEL_CACHE ]] || export HF_HOME=$MODEL_CACHE
  step extract "$LABELLED" -o "$RUN/features" --config config.yaml
  [[ -z $VALID ]] || step extract "$VALID" -o "$RUN/valid-features" --config config.yaml
  step train "$RUN/features" -o "$RUN/head" --config config.yaml \
    ${VALID:+--valid "$RUN/valid-features"}
}

start() {
  exec 9>"$lock"
  flock --nonblock 9 || return 0 # Already running.
  rm -f "$result"
  # shellcheck disable=SC2016
  nohup bash -c 'bash tpu_scripts/worker.sh job; echo $? >"$0"' "$result" \
    >>"$HOME/jax-pruner.log" 2>&1 </dev/null &
}

status() {
  flock --nonblock "$lock" true || { echo running && return; }
  case $(cat "$result" 2>/dev/null) in
    0) echo succeeded ;;
    143 | "") echo interrupted ;; # Stopped, or the host restarted.
    *) echo failed ;;
  esac
}

case ${1:-} in
  install | job | start | status) "$1" ;;
  *) echo "usage: $0 install|job|start|status" >&2 && exit 2 ;;
esac
