"""Writes a gpt-oss folder without weights. Usage, in vLLM's environment: python -m benchmarks.peers.model_folder DIR"""

import json
import os
import sys
from pathlib import Path

from tokenizers import AddedToken
from transformers.convert_slow_tokenizer import TikTokenConverter

from gateway.harmony import markers

# The gateway's tokenizer can't be imported in this environment.
_VOCABULARY = Path(markers.__file__).parent / "vocabulary" / "o200k_base.tiktoken"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPLIT = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LAST_SPECIAL = 200018
_FILES = {
    "tokenizer_config.json": {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|startoftext|>",
        "eos_token": "<|return|>",
        "pad_token": "<|endoftext|>",
        "clean_up_tokenization_spaces": False,
        "model_max_length": 131072,
    },
    "generation_config.json": {
        "bos_token_id": 199998,
        "eos_token_id": [200002, 199999, 200012],
        "pad_token_id": 199999,
    },
    "config.json": {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "vocab_size": 201088,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "max_position_embeddings": 131072,
        "dtype": "bfloat16",
        "eos_token_id": 200002,
        "pad_token_id": 199999,
    },
}


def main(folder):
    folder.mkdir(exist_ok=True)
    # Or tiktoken would keep a copy of the vocabulary.
    os.environ["TIKTOKEN_CACHE_DIR"] = ""
    tokenizer = TikTokenConverter(str(_VOCABULARY), pattern=_SPLIT, extra_special_tokens=[]).converted()
    names = [*map(markers.spelling, range(markers.FIRST_SPECIAL, _LAST_SPECIAL)), "<|endofprompt|>"]
    tokenizer.add_special_tokens([AddedToken(name, special=True, normalized=False) for name in names])
    assert tokenizer.token_to_id(names[-1]) == _LAST_SPECIAL
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in _FILES.items():
        (folder / name).write_text(json.dumps(content))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
