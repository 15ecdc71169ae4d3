"""Run in an environment with xgrammar. Reads [[tag, ids], ...] and prints whether each is a whole turn of its tag."""

import base64
import json
import sys
from pathlib import Path

import xgrammar

vocabulary_file, special_spellings, cases = json.load(sys.stdin)
vocabulary = [base64.b64decode(token) for token in Path(vocabulary_file).read_bytes().split()[::2]]
vocabulary += [spelling.encode() for spelling in special_spellings]
compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[199999, 200002, 200012]))


def is_turn(tag, ids):
    matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(tag))
    mask = xgrammar.allocate_token_bitmask(1, len(vocabulary))
    for token in ids:
        # An engine samples from the mask, so that must agree with the matcher.
        matcher.fill_next_token_bitmask(mask)
        if not (int(mask[0, token // 32]) >> token % 32 & 1 and matcher.accept_token(token)):
            return False
    return matcher.is_terminated()


print(json.dumps([is_turn(tag, ids) for tag, ids in cases]))
