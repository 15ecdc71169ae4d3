"""Weights that know nothing of Harmony or JSON."""

import numpy as np

from .weights import Tensor, Weights, new_weights

# The output matrix dominates the model's cost, and engines' vector kernels work in blocks of 32.
WIDTH = 32


def random_weights(seed: int) -> Weights:
    """Logits are about standard normal, so at temperature 1 a `logit_bias` of 13 gives one token even odds."""
    generator = np.random.default_rng(seed)

    def variance_preserving(shape: tuple[int, ...]) -> Tensor:
        return generator.standard_normal(shape, np.float32) * shape[-1] ** -0.5

    return new_weights(WIDTH, variance_preserving)
