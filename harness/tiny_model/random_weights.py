"""Weights that know nothing of Harmony, JSON or UTF-8. Without a grammar, llama.cpp often answers them with a 500."""

import numpy as np

from .weights import Tensor, Weights, new_weights

# The output matrix dominates the model's cost, and a Q8_0 row holds at least 32 numbers.
WIDTH = 32


def random_weights(seed: int) -> Weights:
    """Logits are about standard normal, so at temperature 1 a `logit_bias` of 13 gives one token roughly even odds."""
    generator = np.random.default_rng(seed)

    def variance_preserving(shape: tuple[int, ...]) -> Tensor:
        return generator.normal(scale=shape[-1] ** -0.5, size=shape).astype(np.float32)

    return new_weights(WIDTH, variance_preserving)
