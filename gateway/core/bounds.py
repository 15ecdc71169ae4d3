"""What one request may bring. docs/errors.md lists these for users."""

BODY_BYTES = 32 * 2**20
# Parsing costs by the value, not by the byte.
BODY_VALUES = 250_000
MESSAGES = 20_000
TOOLS = 1024
NAME_CHARS = 256
CHOICES = 128
STOP_STRINGS = 64
STOP_CHARS = 1024
TOP_LOGPROBS = 20
LOGIT_BIASES = 4096
SCHEMA_DEPTH = 100
# Subschemas of all the request's schemas, with every `$ref` expanded.
SCHEMA_NODES = 200_000
# Of their text and the tools' descriptions, counted again wherever it is repeated.
SCHEMA_BYTES = 4 * 2**20
COUNTED_TOKENS = 2_000_000
# Loaded from the store, for a chain of responses and again for a conversation.
STORED_ITEMS, STORED_BYTES = 100_000, 2 * BODY_BYTES
BACKGROUND_RESPONSES = 1024
# Open on one WebSocket, and again for the responses that it remembers.
SOCKET_REQUESTS, SOCKET_BYTES = 32, 2 * BODY_BYTES
CHECK_SECONDS = 3
# Less than a stream waits for its first token, so that a refusal has its own status.
QUEUE_SECONDS = 5
# How long a stream may be silent before it shows that it is alive.
KEEP_ALIVE_SECONDS = 10
STOP_TOKEN_IDS = 256
IDENTITY_CHARS = 8000
# Of Completions: its prompts times `n`, and the log probabilities of one prompt and of all of them.
RAW_CHOICES = 1024
SCORES_OF_PROMPT, PROMPT_SCORES = 400_000, 1_000_000
FILE_BYTES = 200 * 2**20
BATCH_LINES = 50_000
# Unfinished ones, of one owner.
OPEN_BATCHES = 1000
