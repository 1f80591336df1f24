#!/usr/bin/env bash
# Trains a head on GKE, through XPK. The cluster restarts a preempted job. See docs/tpu.md.
# shellcheck source=tpu_scripts/common.sh
source "$(dirname "$0")/common.sh"

xpk_on_cluster() { run xpk "$@" --cluster="$NAME" "${place[@]}"; }

create() {
  need ACCELERATOR
  local capacity=--on-demand
  [[ ${SPOT:-0} == 0 ]] || capacity=--spot
  xpk_on_cluster cluster create --tpu-type="$ACCELERATOR" --num-slices=1 "$capacity"
}

launch() {
  need ACCELERATOR
  make_bundle
  # A host whose peer is preempted exits with 1 or by a signal; bad input exits with 2.
  xpk_on_cluster workload create --workload="$NAME" --tpu-type="$ACCELERATOR" \
    --base-docker-image=python:3.14 --script-dir="$bundle/jax-pruner" \
    --max-restarts="$MAX_RESTARTS" --restart-on-exit-codes=1 \
    --command="bash tpu_scripts/worker.sh install && exec bash tpu_scripts/worker.sh job"
}

logs() {
  run kubectl logs --follow --prefix --max-log-requests=64 \
    --selector="xpk.google.com/workload=$NAME"
}

cancel() { xpk_on_cluster workload delete --workload="$NAME" --force; }
delete() { xpk_on_cluster cluster delete; }

# Everything. The cluster stays, since it may serve other work: delete it when you are done.
train() {
  make_bundle # Checks the settings before anything is paid for.
  create
  launch
  xpk_on_cluster workload list --wait-for-job-completion="$NAME"
  cancel
  [[ -n $dry_run ]] || echo "The head is in ${RUN%/}/head. To stop paying, run: $0 delete"
}

dispatch "train create launch logs cancel delete" "$@"
