#!/usr/bin/env bash
# Trains a head on a Cloud TPU slice, through queued resources. See docs/tpu.md.
# shellcheck source=tpu_scripts/common.sh
source "$(dirname "$0")/common.sh"

queue() { run gcloud compute tpus queued-resources "$@" "${place[@]}" --quiet; }
on_workers() {
  run gcloud compute tpus tpu-vm ssh "$NAME" "${place[@]}" --quiet --worker="$1" --command="$2"
}
state() { queue list --filter="name~/$NAME\$" --format='value(state.state)'; }
pause() { sleep "${POLL_SECONDS:-30}"; }

request() {
  need ACCELERATOR
  local runtime spot=""
  case $ACCELERATOR in
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) fail "ACCELERATOR must be v5litepod-N, v5p-N or v6e-N; use gke.sh for later chips" ;;
  esac
  [[ ${SPOT:-0} == 0 ]] || spot=--spot
  queue create "$NAME" --node-id="$NAME" --accelerator-type="$ACCELERATOR" \
    --runtime-version="$runtime" ${spot:+"$spot"}
}

# Returns once the slice is active. A preempted one cannot restart, so it is replaced.
create() {
  [[ -z $dry_run ]] || { request && return; }
  local now
  while true; do
    now=$(state) || fail "cannot list queued resources"
    case $now in
      ACTIVE) return ;;
      "") request ;;
      SUSPENDED) delete ;;
      FAILED) fail "the request for $NAME failed; describe it with gcloud, then run: $0 delete" ;;
      *) echo "$NAME is $now" >&2 ;;
    esac
    pause
  done
}

setup() {
  make_bundle
  tar -C "$bundle" --exclude=__pycache__ -czf "$bundle/jax-pruner.tar.gz" jax-pruner &&
    run gcloud compute tpus tpu-vm scp "$bundle/jax-pruner.tar.gz" "$NAME:" "${place[@]}" \
      --quiet --worker=all &&
    on_workers all "rm -rf jax-pruner && tar -xzf jax-pruner.tar.gz && bash $worker install"
}

worker=jax-pruner/tpu_scripts/worker.sh
launch() { on_workers all "bash $worker start"; }
logs() { on_workers "${WORKER:-0}" "tail -n 50 -F jax-pruner.log"; }
delete() { queue delete "$NAME" --force; }

# Prints how the job ended: succeeded, interrupted or failed.
outcome() {
  local statuses now
  while pause; do
    now=$(state) || continue
    [[ $now == ACTIVE ]] || { echo interrupted && return; }
    statuses=$(on_workers all "bash $worker status") || continue
    case $statuses in
      *running*) ;;
      *interrupted*) echo interrupted && return ;;
      *failed*) echo failed && return ;;
      *succeeded*) echo succeeded && return ;;
    esac
  done
}

# Everything, again after each preemption. The slice is deleted when the job is over.
train() {
  make_bundle # Checks the settings before anything is paid for.
  [[ -z $dry_run ]] || { create && setup && launch && delete && return; }
  local result attempt now
  for ((attempt = 0; attempt <= MAX_RESTARTS; attempt++)); do
    create
    if [[ $(on_workers all "bash $worker status" 2>/dev/null) == *running* ]] || { setup && launch; }; then
      echo "Running; follow it with: $0 logs" >&2
      result=$(outcome)
    else
      now=$(state) || now=ACTIVE
      if [[ $now == ACTIVE ]]; then result=failed; else result=interrupted; fi
    fi
    [[ $result == interrupted ]] || break
    echo "Interrupted; resuming from $RUN" >&2
  done
  [[ $result != failed ]] || on_workers all "tail -n 20 jax-pruner.log" || true
  delete
  [[ $result == succeeded ]] || fail "the job did not finish ($result); the same command resumes it"
  echo "The head is in ${RUN%/}/head"
}

dispatch "train create setup launch logs delete" "$@"
