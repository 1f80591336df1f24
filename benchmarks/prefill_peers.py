"""ONNX Runtime and llama.cpp, on a Llama-family model in a folder, at 8 bits and more."""

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, from the first import.

import gguf
import httpx2
import numpy as np
import onnxruntime
import safetensors.numpy
import torch
import transformers
from engines import Engine, in_process
from onnxruntime.quantization import quantize_dynamic

CORES = torch.get_num_threads()


def in_onnx_runtime(folder: Path) -> Iterator[Engine]:
    """Graphs from its own model builder, with fused attention and norms."""

    def build(precision: str) -> Path:
        out = folder / f"onnx-{precision}"
        options = ("exclude_lm_head=true", "hf_token=false", "accuracy_level=4", "block_size=64")
        _run(
            *(sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", folder, "-o", out),
            *("-p", precision, "-e", "cpu", "-c", out / "cache", "--extra_options", *options),
        )
        return out / "model.onnx"

    def states(session: onnxruntime.InferenceSession, ids: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        for past in session.get_inputs():
            if past.name.startswith("past"):
                inputs[past.name] = np.zeros((1, config.num_key_value_heads, 0, size), np.float32)
        return session.run(["hidden_states"], inputs)[0]

    config = transformers.AutoConfig.from_pretrained(folder)
    size = config.hidden_size // config.num_attention_heads
    graphs = {"float32": build("fp32"), "int8 in blocks": build("int8")}
    graphs["dynamic int8"] = folder / "dynamic.onnx"
    floats = {"DefaultTensorType": 1}
    quantize_dynamic(
        graphs["float32"], graphs["dynamic int8"], ["MatMul"], True, extra_options=floats
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = CORES
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # Between its turns.
    for precision, graph in graphs.items():
        session = onnxruntime.InferenceSession(graph, settings)
        yield in_process(f"ONNX Runtime, {precision}", functools.partial(states, session))


def in_llama_cpp(folder: Path) -> Iterator[Engine]:
    """Timed by `llama-bench`, with flash attention on or off, whichever is faster."""

    def states(model: Path, ids: np.ndarray) -> np.ndarray:
        socket = str(folder / "llama.sock")
        sizes = [word for flag in ("-c", "-b", "-ub") for word in (flag, str(2 * ids.size))]
        command = ["llama-server", "-m", model, "--host", socket, "--offline", "--log-disable"]
        server = subprocess.Popen([*command, "--embeddings", "--pooling", "none", *sizes])
        try:
            with httpx2.Client(transport=httpx2.HTTPTransport(uds=socket, retries=8)) as client:
                while client.get("http://localhost/health").status_code == 503:
                    time.sleep(0.1)
                body = {"content": ids[0].tolist()}
                reply = client.post("http://localhost/embeddings", json=body, timeout=None)
            return np.array([reply.json()[0]["embedding"]])
        finally:
            server.terminate()
            server.wait()
            Path(socket).unlink(missing_ok=True)

    def seconds(model: Path, ids: np.ndarray) -> float:
        command = ("llama-bench", "-m", model, "-p", ids.size, "-n", 0, "-t", CORES, "-fa", "0,1")
        runs = json.loads(
            _run(*command, "-r", 1, *["--no-warmup"] * (ids.size > 512), "-o", "json")
        )
        return min(min(run["samples_ns"]) for run in runs) / 1e9

    _write_gguf(folder, folder / "f32.gguf")
    for precision in ("BF16", "Q8_0"):
        _run("llama-quantize", folder / "f32.gguf", model := folder / precision, precision)
        yield Engine(
            f"llama.cpp, {precision}",
            functools.partial(states, model),
            functools.partial(seconds, model),
        )


def _write_gguf(folder: Path, path: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(folder)
    bpe = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    pairs = config.hidden_size // config.num_attention_heads // 2
    for name, weight in safetensors.numpy.load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # It turns neighbouring dimensions together.
            weight = weight.reshape(-1, 2, pairs, weight.shape[1]).swapaxes(1, 2)
            weight = weight.reshape(-1, weight.shape[-1])
        writer.add_tensor(names.get_name(name, [".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(*command: object) -> bytes:
    done = subprocess.run(list(map(str, command)), capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return done.stdout
