"""The model's entry in Codex's catalog. Without one, Codex never compacts in time and offers no `apply_patch`."""

from gateway.api.fields import Json
from gateway.routing.catalog import Model

_INSTRUCTIONS = """\
You are a coding agent in the user's workspace. Carry the task through to its end before you answer.

- Read the code before you change it, and follow the conventions there and in any AGENTS.md.
- Run commands with `exec_command`. Search with `rg`, and keep output short.
- Change files with `apply_patch`. A patch looks like this, with paths relative to the workspace:

*** Begin Patch
*** Update File: src/app.py
@@ def greet():
-    print("Hi")
+    print("Hello")
*** Add File: notes.txt
+A new line.
*** Delete File: old.txt
*** End Patch

- Check your change by running the tests or the program.
- Leave the user's other changes alone, and run nothing destructive unless asked to.
- End with a short account of what you changed, what you checked and what is left."""

_EFFORTS = {"low": "Quick, with little reasoning", "medium": "The usual balance", "high": "Slow and thorough"}


def catalog_entry(model: Model) -> Json:
    return {
        "slug": model.name,
        "display_name": model.name,
        "description": "Served by Harmony Gateway.",
        "base_instructions": _INSTRUCTIONS,
        "context_window": model.context_length,
        "default_reasoning_level": "low" if model.effort == "none" else model.effort or "medium",
        "supported_reasoning_levels": [{"effort": effort, "description": text} for effort, text in _EFFORTS.items()],
        "input_modalities": ["text"],
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "supports_search_tool": True,
        "support_verbosity": False,
        "experimental_supported_tools": [],
        "truncation_policy": {"mode": "tokens", "limit": min(10000, model.context_length // 8)},
        "visibility": "list",
        "supported_in_api": True,
        "priority": 1,
    }
