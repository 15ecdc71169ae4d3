"""Known fields that would change the result. A dialect honours those that it declares, and refuses the rest."""

from typing import Any

from pydantic import BaseModel

from gateway.core.errors import Unsupported

# Beside null and empty values, each field is accepted with the value that asks for nothing.
_NEUTRAL_VALUES: dict[str, Any] = {
    # Chat Completions
    **dict.fromkeys(("audio", "functions", "max_completion_tokens", "max_tokens", "messages", "moderation")),
    **dict.fromkeys(("reasoning_effort", "tools", "web_search_options")),
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "response_format": {"type": "text"},
    "top_logprobs": 0,
    "verbosity": "medium",
    # Completions
    "suffix": None,
    # Responses
    **dict.fromkeys(("input", "instructions", "max_output_tokens", "previous_response_id")),
    "background": False,
    **dict.fromkeys(("conversation", "personality", "previous_input_messages", "prompt", "storage_routing")),
    "context_management": {},
    "reasoning": {},
    "text": {"format": {"type": "text"}},
    "truncation": "disabled",
    # Messages
    **dict.fromkeys(("output_format", "thread")),
    "thinking": {"type": "enabled"},
    **dict.fromkeys(("compaction", "container", "mcp_servers", "output_config", "stop_sequences", "system")),
    "resumption": {"type": "disabled"},
    # vLLM and SGLang
    **dict.fromkeys(("allowed_token_ids", "bad_words", "chat_template", "documents")),
    **dict.fromkeys(("logits_processors", "logprob_token_ids", "prompt_logprobs", "repetition_detection")),
    **dict.fromkeys(("stop_regex", "truncate_prompt_tokens", "prompt_embeds", "kv_transfer_params")),
    "return_token_offsets": False,
    **dict.fromkeys(("guided_grammar", "ebnf", "regex", "lora_path")),
    **dict.fromkeys(("continue_final_message", "echo", "include_stop_str_in_output"), False),
    **dict.fromkeys(("no_stop_trim", "return_prompt_text", "return_token_ids", "return_tokens_as_token_ids"), False),
    "add_generation_prompt": True,
    "best_of": 1,
    "chat_template_kwargs": {},
    "include_reasoning": True,
    "length_penalty": 1,
    "use_beam_search": False,
    "watermarking": False,
    # llama.cpp
    **dict.fromkeys(("grammar", "json_schema", "lora", "samplers")),
    **dict.fromkeys(("dry_multiplier", "dynatemp_range", "mirostat", "xtc_probability"), 0),
    "n_predict": -1,
    "top_n_sigma": -1,
    "typical_p": 1,
}
# Names for one thing. A refusal advises the first that the dialect has.
_SYNONYMS = (
    ("structured_outputs", "regex"),
    ("max_output_tokens", "max_completion_tokens", "max_tokens"),
    ("messages", "input", "prompt"),
    ("instructions", "system", "messages"),
    ("reasoning_effort", "reasoning.effort", "output_config.effort"),
    ("response_format", "text.format", "output_config.format", "text", "output_format"),
    ("thinking", "reasoning"),
    ("verbosity", "text.verbosity"),
    ("stop", "stop_sequences"),
    ("tools", "functions"),
)


def refuse_unsupported(request: BaseModel) -> None:
    for name, value in (request.model_extra or {}).items():
        if value not in (None, "", [], _NEUTRAL_VALUES.get(name, value)):
            synonyms = [other for group in _SYNONYMS if name in group for other in group]
            own = [other for other in synonyms if other.partition(".")[0] in type(request).model_fields]
            raise unsupported(name, f"Use '{own[0]}'." if own else "")


def unsupported(param: str, advice: str = "") -> Unsupported:
    return Unsupported(f"Unsupported parameter: '{param}'. {advice}".rstrip(), param=param)
