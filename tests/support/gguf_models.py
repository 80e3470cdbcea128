"""Small GGUF models with random weights, and their logits from NumPy and from llama.cpp."""

import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np

from tests.support.needs import need_tool

WORDS = 70
# Where a block keeps its float16 factors, and the spread of the steps that they scale. The package cannot write these.
_K_TYPES = {"Q4_K": ([0, 2], 260), "Q5_K": ([0, 2], 520), "Q6_K": ([208], 1400)}


def _stored(rng, rows, depth, kind):
    code, spread = gguf.GGMLQuantizationType[kind], depth**-0.5
    if kind not in _K_TYPES:
        return gguf.quantize(rng.standard_normal((rows, depth), "float32") * np.float32(spread), code)
    (places, steps), (count, size) = _K_TYPES[kind], gguf.GGML_QUANT_SIZES[code]
    blocks = rng.integers(0, 256, (rows, depth // count, size), "uint8")
    for place, share in zip(places, (1, 7.5 if kind == "Q4_K" else 15.5), strict=False):
        factors = rng.uniform(0.8, 1.2, (*blocks.shape[:2], 1)) * share * spread / steps
        blocks[..., place : place + 2] = factors.astype("float16").view("uint8")
    return blocks.reshape(rows, -1)


def write_model(path, family="llama", kind="Q4_0", *, layers=2, width=64, heads=(4, 2), depth=16, hidden=96, **more):
    """`more` holds `words`, `tied`, further `tensors`, and `settings` by their keys after the architecture."""
    rng, out, words = np.random.default_rng(0), gguf.GGUFWriter(path, family), more.get("words", WORDS)
    settings = {
        "block_count": layers,
        "context_length": 4096,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": heads[0],
        "attention.head_count_kv": heads[1],
        "attention.key_length": depth,
        "attention.value_length": depth,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 50000.0,
        "vocab_size": words,
    }
    for key, value in (settings | more.get("settings", {})).items():
        add = {int: out.add_uint32, float: out.add_float32, str: out.add_string, list: out.add_array}.get(type(value))
        add and add(f"{family}.{key}", value)
    out.add_tokenizer_model("no_vocab")

    def matrix(name, rows, columns):
        out.add_tensor(f"{name}.weight", _stored(rng, rows, columns, kind), raw_dtype=gguf.GGMLQuantizationType[kind])

    def vector(name, length, middle=1.0):
        out.add_tensor(name, rng.normal(middle, 0.2, length).astype("float32"))

    matrix("token_embd", words, width)
    vector("output_norm.weight", width)
    if not more.get("tied", True):
        matrix("output", words, width)
    for name in (f"blk.{layer}." for layer in range(layers)):
        for part, count in (("q", heads[0]), ("k", heads[1]), ("v", heads[1])):
            matrix(f"{name}attn_{part}", count * depth, width)
            if family == "qwen2":
                vector(f"{name}attn_{part}.bias", count * depth, 0)
            if family in ("qwen3", "gemma3") and part != "v":
                vector(f"{name}attn_{part}_norm.weight", depth)
        for part, shape in {"attn_output": (width, heads[0] * depth), "ffn_down": (width, hidden)}.items():
            matrix(name + part, *shape)
        for part in ("ffn_gate", "ffn_up"):
            matrix(name + part, hidden, width)
        for part in ("attn_norm", "ffn_norm", *("post_attention_norm", "post_ffw_norm") * (family == "gemma3")):
            vector(f"{name}{part}.weight", width)
    for name, array in more.get("tensors", {}).items():
        out.add_tensor(name, array)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


def exact_logits(path, tokens):
    """After each token, in float64."""
    file, n = gguf.GGUFReader(path), len(tokens)
    family = file.fields["general.architecture"].contents()
    settings = {key.removeprefix(f"{family}."): field.contents() for key, field in file.fields.items()}
    weights = {t.name: gguf.dequantize(t.data, t.tensor_type).astype("float64") for t in file.tensors}
    depth, is_gemma = settings["attention.key_length"], family == "gemma3"

    def norm(name, x):
        scale = weights.get(f"{name}.weight")
        return x if scale is None else x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def turned(x, is_local):
        base, stretch = (1e4, 1) if is_local else (settings["rope.freq_base"], settings.get("rope.scaling.factor", 1))
        speeds = base ** (-np.arange(0, depth, 2) / depth) / stretch / weights.get("rope_freqs.weight", 1)
        real, imaginary = (x[..., ::2], x[..., 1::2]) if family == "llama" else np.split(x, 2, -1)
        return ((real + 1j * imaginary) * np.exp(1j * np.arange(n)[:, None, None] * speeds)).view("float64")

    x = weights["token_embd.weight"][tokens] * (settings["embedding_length"] ** 0.5 if is_gemma else 1)
    for layer in range(settings["block_count"]):
        name, is_local = f"blk.{layer}.", is_gemma and layer % 6 < 5
        q, k, v = (
            norm(f"{name}attn_{p}_norm", dense(f"{name}attn_{p}", norm(name + "attn_norm", x)).reshape(n, -1, depth))
            for p in "qkv"
        )
        k, v = (each.repeat(q.shape[1] // v.shape[1], 1).swapaxes(0, 1) for each in (turned(k, is_local), v))
        age = np.arange(n)[:, None] - np.arange(n)
        visible = (age >= 0) & (age < (settings["attention.sliding_window"] if is_local else n))
        shares = np.exp(turned(q, is_local).swapaxes(0, 1) @ k.swapaxes(1, 2) / depth**0.5) * visible
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(n, -1)
        x = x + norm(name + "post_attention_norm", dense(name + "attn_output", mixed))
        gate, up = (dense(name + part, norm(name + "ffn_norm", x)) for part in ("ffn_gate", "ffn_up"))
        steep = (2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3) if is_gemma else gate / 2
        x = x + norm(name + "post_ffw_norm", dense(name + "ffn_down", gate * (1 + np.tanh(steep)) / 2 * up))
    return dense("output" if "output.weight" in weights else "token_embd", norm("output_norm", x))


_DRIVER = r"""
#include <llama.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    ggml_backend_load_all();
    struct llama_model_params loading = llama_model_default_params();
    struct llama_context_params options = llama_context_default_params();
    loading.n_gpu_layers = 0, options.n_ctx = 4096, options.n_threads = options.n_threads_batch = 1;
    struct llama_model *model = llama_model_load_from_file(argv[1], loading);
    struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
    for (int n = 2; context && n < argc; n++) {
        llama_token token = atoi(argv[n]);
        if (llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        fwrite(llama_get_logits_ith(context, -1), 4, llama_vocab_n_tokens(llama_model_get_vocab(model)), stdout);
    }
    return !context;
}
"""


def llama_cpp_logits(path, tokens):
    """After each token; None unless the PATH leads to a llama.cpp with its headers, such as conda-forge's."""
    if not (tool := shutil.which("llama-quantize")):
        return None
    prefix, program = Path(tool).resolve().parents[1], path.with_name("llama")
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama", "-lggml"]
    command = [need_tool("cc"), "-xc", "-", f"-I{prefix}/include", "-o", program, *libraries]
    subprocess.run(command, input=_DRIVER, text=True, check=True)
    done = subprocess.run([program, path, *map(str, tokens)], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[-1500:]
    return np.frombuffer(done.stdout, "float32").reshape(len(tokens), -1)


def error(got, wanted):
    """The spread of the logits' errors over that of the logits, in the mean over the tokens.

    One token's is no guide: where attention is nearly tied, a rounding triples it, in llama.cpp too.
    """
    return ((got - wanted).std(-1) / wanted.std(-1)).mean()
