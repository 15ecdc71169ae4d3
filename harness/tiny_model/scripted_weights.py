"""Weights that play the script, computed directly instead of trained.

The residual stream holds a constant, one flag for each script token and one flag for each cue. The embedding raises
the current token's flag, an attention head raises each cue's flag, and the output matrix maps flags to the next token.
"""

from .script import DISTANT_CUES, FALLBACKS, NEARBY_CUES, STEPS, Step
from .vocabulary import token_id
from .weights import FULL_LAYER, HEAD_SIZE, SLIDING_LAYER, Layer, Tensor, Weights, new_weights, zeros

WIDTH = 64

# The square root of the width holds the RMS near 1, so norms leave the flags almost unchanged.
CONSTANT = 8
CONSTANT_DIMENSION = 0

SCRIPT_TOKENS = dict.fromkeys(token for step in STEPS for token in (step.previous, step.token))
TOKEN_DIMENSIONS = {token: index for index, token in enumerate(SCRIPT_TOKENS, start=CONSTANT_DIMENSION + 1)}
CUE_DIMENSIONS = {cue: index for index, cue in enumerate(NEARBY_CUES + DISTANT_CUES, start=len(SCRIPT_TOKENS) + 1)}

# RoPE barely turns this index of a head, so a match scores the same at any distance.
STEADY_INDEX = HEAD_SIZE // 2 - 1
QUERY_BIAS = 20
KEY_WEIGHT = 40
SINK_SCORE = 25

# These gaps are wide enough that sampling at temperature 1 never leaves the script.
STEP_LOGIT = 120
CUE_BONUS = 30
WRONG_CUE_PENALTY = 150
BEST_FALLBACK_LOGIT = 80
FALLBACK_GAP = 5


def scripted_weights() -> Weights:
    weights = new_weights(WIDTH, zeros)
    weights.embedding[:, CONSTANT_DIMENSION] = CONSTANT
    for token, dimension in TOKEN_DIMENSIONS.items():
        weights.embedding[token_id(token), dimension] = 1
    _watch_for(NEARBY_CUES, weights.layers[SLIDING_LAYER])
    _watch_for(DISTANT_CUES, weights.layers[FULL_LAYER])
    for step in STEPS:
        _add_step(step, weights.output)
    for rank, token in enumerate(FALLBACKS):
        weights.output[token_id(token), CONSTANT_DIMENSION] += (BEST_FALLBACK_LOGIT - rank * FALLBACK_GAP) / CONSTANT
    return weights


def _watch_for(cues: tuple[str, ...], layer: Layer) -> None:
    for head, cue in enumerate(cues):
        index = head * HEAD_SIZE + STEADY_INDEX
        layer.query.bias[index] = QUERY_BIAS
        layer.key.weight[index, TOKEN_DIMENSIONS[cue]] = KEY_WEIGHT
        layer.value.weight[index, TOKEN_DIMENSIONS[cue]] = 1
        layer.attention_output.weight[CUE_DIMENSIONS[cue], index] = 1
        layer.sinks[head] = SINK_SCORE


def _add_step(step: Step, output: Tensor) -> None:
    row = output[token_id(step.token)]
    row[TOKEN_DIMENSIONS[step.previous]] = STEP_LOGIT + CUE_BONUS * (len(step.seen) + len(step.unseen))
    for cue in step.seen:
        # The penalty always applies, and the cue cancels it.
        row[CONSTANT_DIMENSION] -= WRONG_CUE_PENALTY / CONSTANT
        row[CUE_DIMENSIONS[cue]] += WRONG_CUE_PENALTY
    for cue in step.unseen:
        row[CUE_DIMENSIONS[cue]] -= WRONG_CUE_PENALTY
