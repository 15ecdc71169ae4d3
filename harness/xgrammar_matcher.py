"""xgrammar's own compiler and matcher, which vLLM and SGLang run."""

import base64
import functools
import sys
from unittest import mock

import numpy
import tvm_ffi  # noqa: F401 (it would use the stand-in for torch, if it were imported after that)

from gateway.harmony import markers, tokenizer

# xgrammar imports these for features that are not used here.
sys.modules.update(torch=mock.MagicMock(), transformers=mock.MagicMock())
import xgrammar  # noqa: E402

del sys.modules["torch"], sys.modules["transformers"]


@functools.cache
def real_vocabulary():
    texts = [base64.b64decode(token) for token in tokenizer.VOCABULARY_FILE.read_bytes().split()[::2]]
    special = [markers.spelling(token).encode() for token in range(markers.FIRST_SPECIAL, markers.VOCABULARY_SIZE)]
    return xgrammar.TokenizerInfo(texts + special, stop_token_ids=list(markers.STOPS))


def new_compiler():
    """One with an empty cache, as in an engine that has just started."""
    return xgrammar.GrammarCompiler(real_vocabulary(), max_threads=1)


_compiler = functools.cache(new_compiler)


def admits_ids(tag, ids):
    """Whether an engine could sample these ids, the last of which is a stop token, under a structural tag."""
    matcher = xgrammar.GrammarMatcher(_compiler().compile_structural_tag(tag))
    mask = numpy.zeros(xgrammar.get_bitmask_shape(1, markers.VOCABULARY_SIZE), numpy.int32)
    for token in ids:
        matcher.fill_next_token_bitmask(mask)
        if not (int(mask[0, token // 32]) >> token % 32 & 1 and matcher.accept_token(token)):
            return False
    return matcher.is_terminated()


@functools.cache
def _byte_compiler():
    vocabulary = [bytes([byte]) for byte in range(256)] + [b"<stop>"]
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[256]), max_threads=1)


def admits_text(grammar, text):
    """The same for a structural tag or GBNF that names no token. A vocabulary of bytes compiles far faster."""
    compiler = _byte_compiler()
    is_tag = grammar.startswith("{")
    matcher = xgrammar.GrammarMatcher(
        (compiler.compile_structural_tag if is_tag else compiler.compile_grammar)(grammar)
    )
    return all(map(matcher.accept_token, [*text.encode(), 256]))
