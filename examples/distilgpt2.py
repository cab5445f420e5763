"""Continues a text greedily with distilgpt2, on whichever device tinygrad is told to use.

pip install tinygrad 'tokenizers<1' huggingface_hub
DEV=CUDA:PTX anywarp exec -- python3 examples/distilgpt2.py
DEV=CPU python3 examples/distilgpt2.py
"""

import argparse

from huggingface_hub import hf_hub_download
from tinygrad import Device, Tensor
from tinygrad.nn.state import safe_load
from tokenizers import Tokenizer

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12


class Model:
    def __init__(self) -> None:
        stored = safe_load(hf_hub_download(MODEL, "model.safetensors"))
        self.weights = {
            name.removeprefix("transformer."): weight.to(Device.DEFAULT).realize()
            for name, weight in stored.items()
        }

    def linear(self, x: Tensor, name: str) -> Tensor:
        return (x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]).contiguous()

    def norm(self, x: Tensor, name: str) -> Tensor:
        scaled = x.layernorm() * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
        return scaled.contiguous()

    def block(self, x: Tensor, name: str) -> Tensor:
        parts = self.linear(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn").chunk(3, dim=-1)
        query, key, value = (part.reshape(len(x), HEADS, -1).transpose(0, 1) for part in parts)
        attended = query.scaled_dot_product_attention(key, value, is_causal=True)
        x = x + self.linear(attended.transpose(0, 1).reshape(x.shape), f"{name}.attn.c_proj")
        hidden = self.linear(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc").gelu()
        return (x + self.linear(hidden.contiguous(), f"{name}.mlp.c_proj")).realize()

    def next_token(self, tokens: list[int], length: int) -> int:
        """Pads to `length`, so that every step runs the same kernels."""
        embeddings = self.weights["wte.weight"]
        x = embeddings[Tensor(tokens + [0] * (length - len(tokens)))]
        x = (x + self.weights["wpe.weight"][:length]).realize()
        for layer in range(LAYERS):
            x = self.block(x, f"h.{layer}")
        last = self.norm(x, "ln_f")[Tensor([len(tokens) - 1])].contiguous()
        return int((last @ embeddings.T).contiguous().argmax().item())


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The graphics card is")
    parser.add_argument("--tokens", type=int, default=4, help="how many to add")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    model, tokens = Model(), tokenizer.encode(options.prompt).ids
    length = len(tokens) + options.tokens
    while len(tokens) < length:
        tokens.append(model.next_token(tokens, length))
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
