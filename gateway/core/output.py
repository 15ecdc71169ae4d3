"""A turn's events, added up to whole messages."""

from collections.abc import Iterable

from msgspec import Struct

from gateway.core.events import Event, Finished, Kind, Opened, Text, Usage


class OutputMessage(Struct):
    """Holds one message of the model. A call has a `name` and a `call_id`."""

    kind: Kind
    name: str = ""
    call_id: str = ""
    pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Output:
    """Folds events into messages. Every whole reply is written from this, so it can't differ from the stream."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.messages: list[OutputMessage] = []
        self.finished = Finished("length", Usage())
        self.add(events)

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is Text:
                self.messages[-1].pieces.append(event.text)
            elif isinstance(event, Opened):
                self.messages.append(OutputMessage(event.kind, event.name, event.call_id))
            elif isinstance(event, Finished):
                self.finished = event

    def of_kind(self, *kinds: Kind) -> list[OutputMessage]:
        return [message for message in self.messages if message.kind in kinds]

    def text(self, *kinds: Kind) -> str:
        """The messages of these kinds, a line apart."""
        return "\n".join([message.text for message in self.of_kind(*kinds)])
