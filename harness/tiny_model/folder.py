"""Write weights as a Hugging Face folder for vLLM."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import vocabulary
from .folder_tokenizer import tokenizer, tokenizer_config
from .weights import (
    CONTEXT_LENGTH,
    EXPERT_COUNT,
    EXPERT_WIDTH,
    EXPERTS_PER_TOKEN,
    HEAD_COUNT,
    HEAD_SIZE,
    LAYER_COUNT,
    RMS_EPSILON,
    ROPE_BASE,
    SLIDING_WINDOW,
    Layer,
    Weights,
)


def write_folder(weights: Weights, path: Path) -> None:
    # Imported here so that writing a GGUF file does not need it.
    from safetensors.numpy import save_file

    path.mkdir(parents=True, exist_ok=True)
    documents = {
        "config.json": _config(weights.width),
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": tokenizer_config(),
    }
    for name, document in documents.items():
        (path / name).write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    # numpy has no bfloat16, and the engine converts on loading.
    tensors = {name: np.ascontiguousarray(tensor, np.float16) for name, tensor in _tensors(weights)}
    save_file(tensors, path / "model.safetensors", metadata={"format": "pt"})


def _config(width: int) -> dict[str, object]:
    return {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "dtype": "bfloat16",
        "vocab_size": vocabulary.VOCABULARY_SIZE,
        "hidden_size": width,
        "num_hidden_layers": LAYER_COUNT,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": SLIDING_WINDOW,
        "num_attention_heads": HEAD_COUNT,
        "num_key_value_heads": HEAD_COUNT,
        "head_dim": HEAD_SIZE,
        "attention_bias": True,
        "intermediate_size": EXPERT_WIDTH,
        "num_local_experts": EXPERT_COUNT,
        "num_experts_per_tok": EXPERTS_PER_TOKEN,
        "rms_norm_eps": RMS_EPSILON,
        "max_position_embeddings": CONTEXT_LENGTH,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": ROPE_BASE,
            "factor": 32.0,
            "original_max_position_embeddings": 4096,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "truncate": False,
        },
        "tie_word_embeddings": False,
        "eos_token_id": vocabulary.token_id(vocabulary.EOS_TOKEN),
        "pad_token_id": vocabulary.token_id(vocabulary.PAD_TOKEN),
    }


def _tensors(weights: Weights) -> Iterator[tuple[str, np.ndarray]]:
    norm = np.ones(weights.width)
    yield "model.embed_tokens.weight", weights.embedding
    yield "lm_head.weight", weights.output
    yield "model.norm.weight", norm
    for index, layer in enumerate(weights.layers):
        for name, tensor in _layer_tensors(layer, norm):
            yield f"model.layers.{index}.{name}", tensor


def _layer_tensors(layer: Layer, norm: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "input_layernorm.weight", norm
    yield "post_attention_layernorm.weight", norm
    yield "self_attn.sinks", layer.sinks
    linears = {
        "self_attn.q_proj": layer.query,
        "self_attn.k_proj": layer.key,
        "self_attn.v_proj": layer.value,
        "self_attn.o_proj": layer.attention_output,
        "mlp.router": layer.router,
    }
    for name, linear in linears.items():
        yield f"{name}.weight", linear.weight
        yield f"{name}.bias", linear.bias
    # This format stores experts as (expert, in, out).
    gate, up, down = layer.experts_gate, layer.experts_up, layer.experts_down
    yield "mlp.experts.gate_up_proj", _interleave(gate.weight.swapaxes(1, 2), up.weight.swapaxes(1, 2))
    yield "mlp.experts.gate_up_proj_bias", _interleave(gate.bias, up.bias)
    yield "mlp.experts.down_proj", down.weight.swapaxes(1, 2)
    yield "mlp.experts.down_proj_bias", down.bias


def _interleave(even: np.ndarray, odd: np.ndarray) -> np.ndarray:
    return np.stack([even, odd], axis=-1).reshape(*even.shape[:-1], -1)
