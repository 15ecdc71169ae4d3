"""Fields of OpenAI's API and of the engines' own that would change the result, and that the gateway can't honour."""

from typing import Any

from gateway.errors import Unsupported

# Beside null and empty values, each field is accepted with the value that asks for nothing.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("audio", "moderation", "web_search_options")),
    "modalities": ["text"],
    "store": False,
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
    "json_schema": "response_format",
    "n_predict": "max_completion_tokens",
}


def refuse_unsupported(fields: dict[str, Any]) -> None:
    for name in _NEUTRAL.keys() & fields.keys():
        if fields[name] not in (None, "", [], _NEUTRAL[name]):
            advice = f" Use '{_INSTEAD[name]}'." if name in _INSTEAD else ""
            raise Unsupported(f"Unsupported parameter: '{name}'.{advice}", param=name)
