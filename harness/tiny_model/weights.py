"""The shape of a tiny gpt-oss, apart from any file format. Matrices are (out, in), and norm weights are always 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .vocabulary import VOCABULARY_SIZE

SLIDING_LAYER = 0
FULL_LAYER = 1
LAYER_COUNT = 2
HEAD_COUNT = 4
HEAD_SIZE = 64
EXPERT_COUNT = 4
EXPERTS_PER_TOKEN = 2
EXPERT_WIDTH = 32
SLIDING_WINDOW = 6
CONTEXT_LENGTH = 131072
ROPE_BASE = 150000.0
RMS_EPSILON = 1e-5

Tensor = NDArray[np.float32]
Fill = Callable[[tuple[int, ...]], Tensor]


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Layer:
    query: Linear
    key: Linear
    value: Linear
    attention_output: Linear
    sinks: Tensor
    router: Linear
    experts_gate: Linear
    experts_up: Linear
    experts_down: Linear


@dataclass(frozen=True)
class Weights:
    embedding: Tensor
    layers: list[Layer]
    output: Tensor

    @property
    def width(self) -> int:
        return len(self.embedding[0])


def zeros(shape: tuple[int, ...]) -> Tensor:
    return np.zeros(shape, np.float32)


def new_weights(width: int, fill: Fill) -> Weights:
    """`fill` makes each matrix from its shape. Biases and sinks start at zero."""
    return Weights(
        embedding=fill((VOCABULARY_SIZE, width)),
        layers=[_new_layer(width, fill) for _ in range(LAYER_COUNT)],
        output=fill((VOCABULARY_SIZE, width)),
    )


def _new_layer(width: int, fill: Fill) -> Layer:
    def linear(*shape: int) -> Linear:
        return Linear(weight=fill(shape), bias=zeros(shape[:-1]))

    heads_width = HEAD_COUNT * HEAD_SIZE
    return Layer(
        query=linear(heads_width, width),
        key=linear(heads_width, width),
        value=linear(heads_width, width),
        attention_output=linear(width, heads_width),
        sinks=zeros((HEAD_COUNT,)),
        router=linear(EXPERT_COUNT, width),
        experts_gate=linear(EXPERT_COUNT, EXPERT_WIDTH, width),
        experts_up=linear(EXPERT_COUNT, EXPERT_WIDTH, width),
        experts_down=linear(EXPERT_COUNT, width, EXPERT_WIDTH),
    )
