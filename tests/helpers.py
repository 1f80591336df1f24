"""Small models, conversations and command runners that all tests share."""

import contextlib
import io
import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
import tokenizers

from jax_pruner import cli

ROOT = Path(__file__).parents[1]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
)
SIGNAL = ["needle", "parse", "value", "result"]
NOISE = ["alpha", "beta", "gamma", "delta", "cache", "build", "import", "module"]


def save_tiny_backbone(folder, seed=0, template=TEMPLATE):
    """A random three-layer Llama, with a byte-level tokenizer that merges white space."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>", "<|endoftext|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    words = [*SIGNAL, *NOISE, "filtered", "lines"]
    tokenizer.train_from_iterator([*words, " ".join(words), "a\n\n\nb\n    c\n\n"], trainer)
    tokenizer.add_tokens(["<tool_response>", "</tool_response>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))

    width, inner, layers, vocabulary = 32, 64, 3, 512
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    per_layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (width // 2, width),
        "self_attn.v_proj": (width // 2, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {
        f"layers.{n}.{name}": shape for n in range(layers) for name, shape in per_layer.items()
    }
    shapes |= {"embed_tokens": (vocabulary, width), "norm": (width,)}
    rng = np.random.default_rng(seed)
    tensors = {
        f"model.{name}.weight": rng.normal(len(shape) == 1, 0.1, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    tensors["model.embed_tokens.weight"] *= 10
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def turn(output, command="cat notes", call_id="call", **extra):
    """An assistant's call, and the tool message that answers it."""
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "Let me look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": output, **extra},
    ]


def labelled_trajectory(seed, outputs=3, lines=(20, 60)):
    """Runs of SIGNAL words are labelled keep, and runs of NOISE words prune."""
    rng = random.Random(seed)
    messages = [{"role": "user", "content": f"Find needle number {seed}."}]
    for number in range(outputs):
        kept, count = [], rng.randint(*lines)
        while len(kept) < count:
            kept += [rng.random() < 0.3] * rng.randint(2, 6)
        text = "".join(" ".join(rng.choices(SIGNAL if k else NOISE, k=6)) + "\n" for k in kept)
        labels = [line for line, keep in enumerate(kept, 1) if keep]
        messages += turn(text, f"cat part{number}", f"call{number}", kept_lines=labels)
    return {"instance_id": f"task-{seed}", "messages": messages}


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(*arguments, stdin=b""):
    """Runs `jax-pruner` in this process, which is quick. Gives stdout and stderr as text."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    status = 0
    with (
        mock.patch("sys.argv", ["jax-pruner", *map(str, arguments)]),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin)))),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as stop:
            status = stop.code
    texts = (stream.buffer.getvalue().decode(errors="surrogateescape") for stream in (out, err))
    return subprocess.CompletedProcess(arguments, status, *texts)


def start(*arguments, devices=1, module="jax_pruner", **environment):
    """Starts `jax-pruner` as a process of its own, with that many CPU devices."""
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT), "XLA_FLAGS": ""}
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=os.environ | settings | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_hosts(*arguments, hosts=2, devices=2, module="jax_pruner"):
    """Starts the same command as several hosts of one job, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {"JAX_PRUNER_COORDINATOR": address, "JAX_PRUNER_HOSTS": str(hosts), "module": module}
    return [start(*arguments, devices=devices, JAX_PRUNER_HOST=str(n), **job) for n in range(hosts)]


def finish(*processes, status=0):
    """Waits for processes, checks how they exit, and gives each one's (stdout, stderr)."""
    try:
        results = [process.communicate(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), results
    return results
