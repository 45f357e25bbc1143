"""Times an eager Llama from `transformers` with our `linear` and `attention`, beside the same model with torch's.

`python benchmarks/llama.py` needs `transformers`. The weights are random. The times are by the host's clock, so they
include what each call costs to make.
"""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import torch
import transformers
from timing import card

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from gluonlite import kernels

CONFIG = {
    "num_hidden_layers": 8,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}
PROMPT_TOKENS, DECODED_TOKENS = 2048, 16


class OurLinear(torch.nn.Linear):
    def forward(self, x):
        return kernels.linear(x, self.weight, self.bias)


def our_attention(module, q, k, v, attention_mask, scaling=None, **_):
    """One new token sees all the keys, and a prompt is causal."""
    return kernels.attention(q, k, v, causal=q.shape[2] > 1, scale=scaling).transpose(1, 2), None


@contextlib.contextmanager
def using_ours(model):
    layers = [module for module in model.modules() if type(module) is torch.nn.Linear]
    model.config._attn_implementation = "gluonlite"
    for layer in layers:
        layer.__class__ = OurLinear
    yield
    model.config._attn_implementation = "sdpa"
    for layer in layers:
        layer.__class__ = torch.nn.Linear


def workloads(model, tokens):
    """For each kind of work, a function that prepares it. That gives a function which does it and returns a result."""

    def prefill():
        return torch.no_grad()(lambda: model(tokens, logits_to_keep=1).logits)

    @torch.no_grad()
    def decode():
        cache = model(tokens, logits_to_keep=1).past_key_values
        steps = tokens[:, :DECODED_TOKENS].split(1, dim=1)
        return torch.no_grad()(lambda: torch.cat([model(token, past_key_values=cache).logits for token in steps]))

    def training_step():
        def step():
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            return model.model.layers[0].self_attn.k_proj.weight.grad

        model.zero_grad()
        return step

    return {"Prefill": prefill, f"Decode of {DECODED_TOKENS} tokens": decode, "Forward and backward": training_step}


def timed(prepare):
    run = prepare()
    torch.cuda.synchronize()
    began = time.perf_counter()
    result = run()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - began), result.float()


def measure(model, name, prepare, turns=7):
    """Prints a row of the table. The two versions take turns, and the first turn only warms up."""
    times = []
    for _ in range(turns + 1):
        with using_ours(model):
            ours, got = timed(prepare)
        theirs, expected = timed(prepare)
        error = (got - expected).norm() / expected.norm()
        assert error < 0.1, f"{name}: the relative error is {error}"  # Eight layers of rounding to bfloat16 add up.
        times.append((ours, theirs))
    ours, theirs = (statistics.median(column) for column in zip(*times[1:]))
    print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {error:.3f} |", flush=True)


def make_model(device="cuda"):
    transformers.AttentionInterface.register("gluonlite", our_attention)
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.LlamaConfig(**CONFIG)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
        return model, torch.randint(CONFIG["vocab_size"], (1, PROMPT_TOKENS))


def main():
    model, tokens = make_model()
    print(f"{card()}\n\n| Work | gluonlite, ms | torch, ms | Ratio | Relative difference |\n|---|---|---|---|---|")
    for name, prepare in workloads(model, tokens).items():
        measure(model, name, prepare)


if __name__ == "__main__":
    main()
