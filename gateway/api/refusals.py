"""Fields of OpenAI's API and of the engines' own that would change the result, and that the gateway can't honour."""

from typing import Any

from gateway.core.errors import Unsupported

# Beside null and empty values, each field is accepted with the value that asks for nothing.
CHAT_ONLY: dict[str, Any] = {"audio": None, "web_search_options": None, "modalities": ["text"], "store": False}
RESPONSES_ONLY: dict[str, Any] = {
    **dict.fromkeys(("prompt", "personality", "previous_input_messages", "storage_routing")),
    # Chat's, which people bring along.
    **dict.fromkeys(("messages", "max_tokens", "max_completion_tokens", "response_format", "reasoning_effort")),
    "chat_template_kwargs": {},
    "include_reasoning": True,
    "n": 1,
}
_NEUTRAL: dict[str, Any] = {
    "moderation": None,
    # vLLM and SGLang
    **dict.fromkeys(
        ("allowed_token_ids", "bad_words", "cache_salt", "chat_template", "documents", "logits_processors")
    ),
    **dict.fromkeys(("logprob_token_ids", "prompt_logprobs", "repetition_detection", "stop_regex", "stop_token_ids")),
    **dict.fromkeys(("guided_choice", "guided_grammar", "guided_json", "guided_regex", "ebnf", "regex", "lora_path")),
    **dict.fromkeys(
        ("continue_final_message", "echo", "ignore_eos", "include_stop_str_in_output", "no_stop_trim"), False
    ),
    **dict.fromkeys(("return_prompt_text", "return_token_ids", "return_tokens_as_token_ids", "use_beam_search"), False),
    "add_generation_prompt": True,
    "best_of": 1,
    "length_penalty": 1,
    "min_tokens": 0,
    "truncate_prompt_tokens": None,
    "watermarking": False,
    # llama.cpp
    **dict.fromkeys(("grammar", "json_schema", "lora", "samplers")),
    **dict.fromkeys(("dry_multiplier", "dynatemp_range", "mirostat", "xtc_probability"), 0),
    "n_predict": -1,
    "top_n_sigma": -1,
    "typical_p": 1,
}
_INSTEAD = {
    **dict.fromkeys(("guided_choice", "guided_json", "guided_regex", "regex"), "structured_outputs"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "max_output_tokens"),
    "messages": "input",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}


def refuse_unsupported(fields: dict[str, Any], in_dialect: dict[str, Any]) -> None:
    for name, value in fields.items():
        if value not in (None, "", [], in_dialect.get(name, _NEUTRAL.get(name, value))):
            raise unsupported(name, f"Use '{_INSTEAD[name]}'." if name in _INSTEAD else "")


def unsupported(param: str, advice: str = "") -> Unsupported:
    return Unsupported(f"Unsupported parameter: '{param}'. {advice}".rstrip(), param=param)
