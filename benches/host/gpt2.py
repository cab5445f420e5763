"""Tokens a second of a GPT-2-sized model with random weights, through tinygrad.

DEV=CUDA:PTX anywarp exec -- python3 benches/host/gpt2.py
DEV=CUDA:PTX python3 benches/host/gpt2.py

Each step decodes one token against a cache of keys and values, so its position is a scalar that
changes. TinyJit replays the step as a graph.
"""

import argparse
import statistics
import time

import numpy as np
from tinygrad import Tensor, TinyJit, Variable
from tinygrad.uop.ops import UOp

WIDTH, HEADS, VOCABULARY, CONTEXT = 768, 12, 50257, 256
RANDOM = np.random.default_rng(0)


def weight(*shape: int) -> Tensor:
    return Tensor((RANDOM.random(shape, np.float32) - 0.5) * 0.2).realize()


class Linear:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight, self.bias = weight(outputs, inputs), weight(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return (x @ self.weight.T + self.bias).contiguous()


class Block:
    def __init__(self) -> None:
        self.attend, self.project = Linear(WIDTH, 3 * WIDTH), Linear(WIDTH, WIDTH)
        self.widen, self.narrow = Linear(WIDTH, 4 * WIDTH), Linear(4 * WIDTH, WIDTH)
        self.cache = Tensor(np.zeros((2, HEADS, CONTEXT, WIDTH // HEADS), np.float32)).realize()

    def __call__(self, x: Tensor, position: UOp) -> Tensor:
        parts = self.attend(x.layernorm().contiguous()).reshape(3, HEADS, 1, -1)
        self.cache[:, :, position : position + 1].assign(parts[1:]).realize()
        keys, values = (self.cache[side, :, : position + 1] for side in range(2))
        x = x + self.project(parts[0].scaled_dot_product_attention(keys, values).reshape(1, WIDTH))
        hidden = self.widen(x.layernorm().contiguous()).gelu().contiguous()
        return (x + self.narrow(hidden)).contiguous()


def main() -> None:
    parser = argparse.ArgumentParser(description="Times greedy decoding.")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=200, choices=range(8, CONTEXT), metavar="N")
    options = parser.parse_args()
    embeddings, places = weight(VOCABULARY, WIDTH), weight(CONTEXT, WIDTH)
    blocks = [Block() for _ in range(options.layers)]

    def step(token: UOp, position: UOp) -> Tensor:
        x = (embeddings[token : token + 1] + places[position : position + 1]).contiguous()
        for block in blocks:
            x = block(x, position)
        return (x.layernorm().contiguous() @ embeddings.T).contiguous().argmax().realize()

    replay = TinyJit(step)

    def decode() -> tuple[list[int], list[float]]:
        tokens, seconds = [0], []
        for position in range(1, options.tokens + 1):
            start = time.perf_counter()
            token = Variable("token", 0, VOCABULARY - 1).bind(tokens[-1])
            tokens.append(int(replay(token, Variable("at", 1, CONTEXT - 1).bind(position)).item()))
            seconds.append(time.perf_counter() - start)
        return tokens, seconds

    # TinyJit runs the first step, records the second and builds its graph in the third.
    (tokens, first), (again, second) = decode(), decode()
    print("first three steps, s:", *(f"{it:.2f}" for it in first[:3]))
    print(f"tokens a second after them: {1 / statistics.mean(first[3:]):.1f}")
    print(f"the same when decoding again at once: {1 / statistics.mean(second[3:]):.1f}")
    print("tokens:", *tokens[1:9], "...", tokens[-1])
    if tokens != again:
        raise SystemExit("decoding again gave other tokens")


if __name__ == "__main__":
    main()
