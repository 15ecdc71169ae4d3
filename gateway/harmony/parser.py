"""Turns the model's ids into events. Structure comes from ids alone, and no input makes it raise.

How the ids are cut into batches changes only how the text is cut into events.
"""

from codecs import utf_8_decode
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct, field

from gateway.core.events import Event, Kind, Opened, Repair, Text
from gateway.harmony import tokenizer
from gateway.harmony.header import Header, Segment, is_from_another_role, read_header, read_headless
from gateway.harmony.json_text import JsonText
from gateway.harmony.markers import CALL, CHANNEL, CONSTRAIN, END, FIRST_SPECIAL, MESSAGE, START, STOPS, spelling

_FRAMING = frozenset((START, END, CHANNEL, CONSTRAIN, MESSAGE))


class Parser(Struct):
    """Reads one turn, from just after the prompt's `<|start|>assistant`.

    `functions` are the tools that may be called, and `raw_functions` those whose input is not JSON. With
    `hide_preambles`, a preamble counts as reasoning. With `json_answer`, the answer is JSON. With `one_call`, a second
    call ends the turn. After a call to one of `hosted` it is done, until it is resumed.
    """

    functions: Collection[str] = ()
    raw_functions: Collection[str] = ()
    hide_preambles: bool = False
    json_answer: bool = False
    one_call: bool = False
    hosted: Collection[str] = ()
    may_call_hosted: bool = True
    new_call_id: Callable[[str], str] | None = None
    # Whether a grammar governs the next ids. Engines match a marker by its spelling, so under a grammar one inside a
    # JSON string is a part of that string.
    is_constrained: bool = False

    # From here on, only the parser writes the fields.
    done: bool = False
    # Those for the client, and the name of one that the gateway is to run now.
    calls: int = 0
    hosted_call: str | None = None
    has_content: bool = False
    reasoning_tokens: int = 0
    # How many ids were read, and how many of them lead up to the end of the last text.
    position: int = 0
    text_end: int = 0
    # Each with the position at which it was made.
    repairs: list[tuple[int, Repair]] = []
    # The start of a character whose other bytes are still to come.
    partial: bytes = b""

    _events: list[Event] = []
    # None inside a body.
    _header: list[tuple[int, bytearray]] | None = field(default_factory=lambda: [(0, bytearray())])
    _unlabelled_tokens: int = 0
    _inside_reasoning: bool = False
    _role_is_implied: bool = True
    _has_called: bool = False
    # Once the turn has ended and is read on as text: the markers that still end it.
    _ends_of_text: Collection[int] | None = None
    _kind: Kind | None = None
    _json: JsonText | None = None
    _is_new_commentary: bool = False
    _blank: bool = True
    # An unlabelled body, or the white space that a body begins with.
    _held: list[str] = []

    @property
    def in_reasoning(self) -> bool:
        return self._header is None and self._kind is Kind.REASONING

    @property
    def in_header(self) -> bool:
        return self._header is not None

    @property
    def open_kind(self) -> Kind | None:
        """Of the body that is being read."""
        return None if self._header is not None else self._kind

    def feed(self, ids: Sequence[int]) -> list[Event]:
        events = self._events = []
        run: list[bytes] = []
        spelled, starts = tokenizer.spellings()
        for token in ids:
            if self.done:
                break
            if 0 <= token < FIRST_SPECIAL:
                run.append(spelled[starts[token] : starts[token + 1]])
                continue
            if run:
                self._take_run(run)
                run = []
            in_string = self._header is None and self._json is not None and self._json.in_string
            if self._ends_of_text is not None and token not in self._ends_of_text:
                self._take_run([spelling(token).encode()])
            elif in_string and self.is_constrained and token not in STOPS:
                self.note(Repair.MARKER_IN_STRING)
                self._take_run([spelling(token).encode()])
            else:
                self._take_marker(token)
                self.position += 1
        if run:
            self._take_run(run)
        return events

    def finish(self, *, cut: bool = False) -> list[Event]:
        """Ends the turn where the engine ended it: `cut` at a limit, else as a stop token would."""
        events = self._events = []
        if not self.done:
            self._close(ends_turn=not cut, cut=cut)
            self.done = True
        return events

    def resume(self, position: int) -> None:
        """Goes on after `finish`, as if the turn held only its first `position` ids and those ended a message."""
        self.done, self.hosted_call = False, None
        self.position = position
        self._header = [(0, bytearray())]
        self._unlabelled_tokens = 0

    def resume_after_result(self, position: int, *, may_call_hosted: bool) -> None:
        """Goes on after a hosted call's result, which ends at `position`. What came before it is no answer to it."""
        self.resume(position)
        self.text_end, self.has_content, self.may_call_hosted = position, False, may_call_hosted

    def drop_partial_character(self, position: int) -> None:
        """Goes on inside the open body, as if it ended at `position` with its last whole character."""
        self.partial, self.position = b"", position

    def begin_inside(self, kind: Kind, text: str) -> None:
        """For a prompt that ends inside a message, after this text."""
        self._header, self._role_is_implied = None, False
        self._begin_body(kind)
        self.has_content = kind is Kind.ANSWER
        if self._json:
            self._json.take(text)

    def read_on_as_text(self, ends: Collection[int]) -> None:
        """After the turn's end, takes all further ids for an answer, with each marker but `ends` spelled out."""
        self.done, self.hosted_call, self._header, self._ends_of_text = False, None, None, ends
        self._begin_body(Kind.ANSWER)
        self._json = None

    def note(self, repair: Repair) -> None:
        self.repairs.append((self.position, repair))

    def _take_run(self, run: list[bytes]) -> None:
        self.position += len(run)
        data = b"".join(run)
        if self._header is not None:
            self._header[-1][1].extend(data)
            self._unlabelled_tokens += len(run)
            return
        if self._is_new_commentary:
            self._settle_commentary(data)
        if self._kind is None or self._is_new_commentary:
            self._unlabelled_tokens += len(run)
        elif self._kind is Kind.REASONING:
            self.reasoning_tokens += len(run)
        data = self.partial + data
        text, used = utf_8_decode(data, "replace", False)
        self.partial = data[used:]
        if text:
            if "\ufffd" in text and text.count("\ufffd") > data.count("\ufffd".encode()):
                self.note(Repair.INVALID_UTF8)
            self._write(text)

    def _settle_commentary(self, data: bytes) -> None:
        """JSON on commentary is no preamble, and only its first character may show that."""
        first = data.lstrip()[:1]
        self._is_new_commentary = not first
        if first == b"{" and self.functions:
            self.note(Repair.LOST_RECIPIENT)
            self._kind = Kind.REASONING
        elif first in (b"{", b"[") and self.json_answer and not self.functions:
            # It is the answer, unless another follows.
            self.note(Repair.ANSWER_ON_COMMENTARY)
            self._kind = None

    def _take_marker(self, marker: int) -> None:
        if marker in STOPS:
            self._close(ends_turn=True, may_answer=not (marker == CALL and self.functions))
            self.done = True
        elif marker not in _FRAMING:
            self.note(Repair.STRAY_TOKEN)
        elif marker in (START, END):
            if marker == START and self._header is None:
                self.note(Repair.UNCLOSED_MESSAGE)
            in_reasoning = self.in_reasoning
            self._close(ends_turn=False)
            self._inside_reasoning = in_reasoning and marker == START
            self._header = [(START if marker == START else 0, bytearray())]
        elif self._header is not None:
            if marker == MESSAGE:
                self._open_message()
            else:
                self._header.append((marker, bytearray()))
        elif marker == CHANNEL:
            self.note(Repair.UNCLOSED_MESSAGE)
            self._close(ends_turn=False)
            self._inside_reasoning = self._kind is Kind.REASONING
            self._role_is_implied = True
            self._header = [(0, bytearray()), (CHANNEL, bytearray())]
        else:
            self.note(Repair.STRAY_TOKEN)

    def _segments(self) -> list[Segment]:
        return [(marker, text.decode(errors="replace")) for marker, text in self._header or ()]

    def _is_from_another_role(self, segments: list[Segment]) -> bool:
        return is_from_another_role(segments, uncalled=() if self._has_called else self.functions)

    def _open_message(self) -> None:
        segments = self._segments()
        if self._is_from_another_role(segments):
            self.note(Repair.FOREIGN_ROLE)
            self.done = True
            return
        marker, role = segments[0]
        if self._role_is_implied and marker != START and (not role or role.startswith(" to=")):
            # The prompt holds the start of the first header, and one that opens inside a body has been noted.
            segments[0] = (START, "assistant" + role)
        self._unlabelled_tokens = 0
        self._inside_reasoning = False
        header = read_header(segments, self.functions)
        for repair in header.repairs:
            self.note(repair)
        self._apply(header)

    def _apply(self, header: Header) -> None:
        self._header, self._role_is_implied = None, False
        if header.thoughts:
            self._begin_body(Kind.REASONING)
            self._write(header.thoughts)
        kind = Kind.REASONING if header.kind is Kind.PREAMBLE and self.hide_preambles else header.kind
        if kind is Kind.CALL and self._is_barred(header.function):
            self.note(Repair.UNKNOWN_RECIPIENT)
            kind = Kind.REASONING
        self._begin_body(kind, header.function)
        self._is_new_commentary = header.kind is Kind.PREAMBLE
        if kind is Kind.CALL:
            self._has_called = True
            if self.one_call and self.calls:
                self.done = True
                return
            if header.function in self.hosted:
                self.hosted_call = header.function
            else:
                self.calls += 1
            call_id = self.new_call_id(header.function) if self.new_call_id else ""
            self._events.append(Opened(kind, header.function, call_id))
        if header.body:
            self._write(header.body)

    def _is_barred(self, name: str) -> bool:
        if name in self.hosted:
            return not self.may_call_hosted
        # A client that has declared no tool expects no call.
        return len(self.hosted) == len(self.functions)

    def _begin_body(self, kind: Kind | None, function: str = "") -> None:
        self._kind = kind
        is_json = function not in self.raw_functions if kind is Kind.CALL else kind is Kind.ANSWER and self.json_answer
        self._json = JsonText() if is_json else None
        self._is_new_commentary = False
        self._blank = True
        self.partial = b""
        self._held = []

    def _write(self, text: str) -> None:
        if text := self._json.take(text) if self._json else text:
            self._show(text)

    def _show(self, text: str) -> None:
        kind = self._kind
        if kind is None or (self._blank and kind is not Kind.CALL and text.isspace()):
            self._held.append(text)
            return
        if self._blank:
            if kind is not Kind.CALL:
                self._events.append(Opened(kind))
                text = "".join([*self._held, text])
            self._blank = text.isspace()
            self.has_content |= kind in (Kind.ANSWER, Kind.PREAMBLE)
        self._events.append(Text(kind, text))

    def _close(self, *, ends_turn: bool, cut: bool = False, may_answer: bool = True) -> None:
        if self._header is not None and not self._open_headless(ends_turn):
            return
        # A limit that falls inside a character leaves nothing to show; anywhere else the bytes are invalid.
        if self.partial and not cut:
            self.note(Repair.INVALID_UTF8)
            self._write(self.partial.decode(errors="replace"))
        if self._kind is None:
            text = "".join(self._held)
            # After a call, or closed like one, it is more likely arguments.
            self._begin_body(Kind.ANSWER if ends_turn and may_answer and not self.calls else Kind.REASONING)
            self._write(text)
        if self._json and (rest := self._json.flush()):
            self._show(rest)
        if self._kind is Kind.CALL and self._blank and not cut and self._json:
            self.note(Repair.EMPTY_ARGUMENTS)
            self._write("{}")
        if self._kind is Kind.REASONING:
            self.reasoning_tokens += self._unlabelled_tokens
        self._unlabelled_tokens = 0
        if not self._blank or self.hosted_call:
            self.text_end = self.position
        if self.hosted_call:
            self.done = True

    def _open_headless(self, ends_turn: bool) -> bool:
        """Finds a message in a header that never reached `<|message|>`. False if there is none."""
        if self._unlabelled_tokens:
            segments = self._segments()
            if segments[0][0] == START and self._is_from_another_role(segments):
                self.note(Repair.FOREIGN_ROLE)
                self.done = True
                return False
            header = read_headless(segments, self.functions)
            if header.function in self.hosted and (header.function in self.raw_functions or not ends_turn):
                # The gateway does not run what it has only guessed at.
                header.kind = Kind.REASONING
            if self._inside_reasoning and header.kind is not Kind.CALL:
                # The model only mentioned a channel while it was thinking.
                header.kind = Kind.REASONING
            if header.body or header.thoughts or (header.kind is Kind.CALL and ends_turn):
                self._inside_reasoning = False
                self.note(Repair.MISSING_MESSAGE_MARKER)
                self._apply(header)
                return not self.done
        self._unlabelled_tokens = 0
        self._inside_reasoning = False
        return False
