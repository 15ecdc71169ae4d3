"""Write weights as a GGUF file for llama.cpp."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from . import vocabulary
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


def write_gguf(weights: Weights, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, arch="gpt-oss")
    _add_architecture(writer, weights.width)
    _add_tokenizer(writer)
    _add_output_matrix(writer, weights.output)
    for name, tensor in _tensors(weights):
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer: gguf.GGUFWriter, width: int) -> None:
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_embedding_length(width)
    writer.add_block_count(LAYER_COUNT)
    writer.add_feed_forward_length(EXPERT_WIDTH)
    writer.add_expert_feed_forward_length(EXPERT_WIDTH)
    writer.add_expert_count(EXPERT_COUNT)
    writer.add_expert_used_count(EXPERTS_PER_TOKEN)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_head_count(HEAD_COUNT)
    writer.add_head_count_kv(HEAD_COUNT)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_sliding_window(SLIDING_WINDOW)
    writer.add_layer_norm_rms_eps(RMS_EPSILON)


def _add_tokenizer(writer: gguf.GGUFWriter) -> None:
    ordinary, special = vocabulary.ordinary_tokens(), vocabulary.special_tokens()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-4o")
    writer.add_token_list([*ordinary, *special])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(ordinary) + [gguf.TokenType.CONTROL] * len(special))
    writer.add_token_merges(vocabulary.merges())
    writer.add_bos_token_id(special[vocabulary.BOS_TOKEN])
    writer.add_eos_token_id(special[vocabulary.EOS_TOKEN])
    writer.add_add_bos_token(False)


def _add_output_matrix(writer: gguf.GGUFWriter, output: np.ndarray) -> None:
    """This matrix is most of a token's cost, and llama.cpp multiplies it several times faster in Q8_0 than in F16."""
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("output.weight", gguf.quantize(output, q8_0), raw_dtype=q8_0)


def _tensors(weights: Weights) -> Iterator[tuple[str, np.ndarray]]:
    norm = np.ones(weights.width, np.float32)
    yield "token_embd.weight", weights.embedding.astype(np.float16)
    yield "output_norm.weight", norm
    for index, layer in enumerate(weights.layers):
        for name, tensor in _layer_tensors(layer, norm):
            yield f"blk.{index}.{name}", tensor


def _layer_tensors(layer: Layer, norm: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "attn_norm.weight", norm
    yield "post_attention_norm.weight", norm
    yield "attn_sinks.weight", layer.sinks
    linears = {
        "attn_q": layer.query,
        "attn_k": layer.key,
        "attn_v": layer.value,
        "attn_output": layer.attention_output,
        "ffn_gate_inp": layer.router,
        "ffn_gate_exps": layer.experts_gate,
        "ffn_up_exps": layer.experts_up,
        "ffn_down_exps": layer.experts_down,
    }
    for name, linear in linears.items():
        yield f"{name}.weight", linear.weight
        yield f"{name}.bias", linear.bias
