"""Stands in for gcloud, xpk, kubectl and what workers install. Records calls; contacts nothing.

Commands meant for workers really run, each worker in a folder of its own. The flags are those of
gcloud 528's command tree and XPK 1.16's parsers.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

PLACE = {"--project", "--zone"}
QUEUE, VM = "gcloud compute tpus queued-resources", "gcloud compute tpus tpu-vm"
# Required flags, then optional ones.
FLAGS = {
    f"{QUEUE} create": ("--node-id --accelerator-type --runtime-version", "--spot --quiet"),
    f"{QUEUE} list": ("", "--filter --format --quiet"),
    f"{QUEUE} delete": ("--quiet", "--force"),
    f"{VM} ssh": ("--worker --command", "--quiet"),
    f"{VM} scp": ("--worker", "--quiet"),
    "xpk cluster create": ("--cluster --tpu-type", "--num-slices --spot --on-demand"),
    "xpk cluster delete": ("--cluster", "--force"),
    "xpk workload create": (
        "--cluster --workload --tpu-type --command",
        "--base-docker-image --script-dir --max-restarts --restart-on-exit-codes",
    ),
    "xpk workload list": ("--cluster", "--wait-for-job-completion"),
    "xpk workload delete": ("--cluster", "--workload --force"),
}
CLOUD = Path(os.environ["FAKE_CLOUD"])
STATE = CLOUD / "state"


def install(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(
        f'#!/bin/bash\nexec "{sys.executable}" -S "{__file__}" {name} "$@"\n'
    )
    (folder / name).chmod(0o755)


def on_workers(which):
    if not STATE.exists() or STATE.read_text() != "ACTIVE":
        sys.exit("no such node")
    homes = [CLOUD / "workers" / str(n) for n in ((0, 1) if which == "all" else [which])]
    for home in homes:
        home.mkdir(parents=True, exist_ok=True)
    return homes


def shell(command, home, folder):
    environment = os.environ | {"HOME": str(home)}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=environment).returncode


def cloud(words):
    command = next(name for name in FLAGS if " ".join(words).startswith(name))
    flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
    required, optional = (set(names.split()) for names in FLAGS[command])
    assert required | PLACE <= flags.keys() <= required | optional | PLACE, words
    if command == f"{QUEUE} create":
        assert not STATE.exists()
        STATE.write_text("PROVISIONING")
    elif command == f"{QUEUE} list" and STATE.exists():
        print(state := STATE.read_text())
        if state == "PROVISIONING":
            STATE.write_text("ACTIVE")
    elif command == f"{QUEUE} delete":
        assert "--force" in flags or STATE.read_text() != "ACTIVE"
        STATE.unlink()
        shutil.rmtree(CLOUD / "workers", ignore_errors=True)
    elif command == f"{VM} scp":
        for home in on_workers(flags["--worker"]):
            shutil.copy(words[5], home)
    elif command == f"{VM} ssh":
        sys.exit(max(shell(flags["--command"], h, h) for h in on_workers(flags["--worker"])))
    elif command == "xpk workload create":
        sys.exit(shell(flags["--command"], CLOUD, flags["--script-dir"]))


def main(words):
    record = {"words": words, "platform": os.environ.get("JAX_PRUNER_PLATFORM")}
    with (CLOUD / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps(record) + "\n")
    if words[0] in ("gcloud", "xpk"):
        cloud(words)
    elif words[0] == "python3":
        install("uv", Path(words[words.index("--target") + 1], "bin"))
    elif words[:2] == ["uv", "venv"]:
        install("jax-pruner", Path(words[-1], "bin"))
    elif words[:2] == ["jax-pruner", "train"]:
        assert Path(words[words.index("--config") + 1]).is_file()
        if (CLOUD / "preempt").exists() and Path.home().name == "1":
            (CLOUD / "preempt").unlink()
            STATE.write_text("SUSPENDED")
            sys.exit(143)
        if (CLOUD / "break").exists():
            print("error: the labels are wrong")
            sys.exit(2)


if __name__ == "__main__":
    if sys.argv[1] == "install":
        for tool in ("gcloud", "xpk", "kubectl", "python3"):
            install(tool, CLOUD / "bin")
    else:
        main(sys.argv[1:])
