"""Every length of time that decides when an engine is given up on, and when it is tried again."""

from collections.abc import Callable

from msgspec import Struct

Clock = Callable[[], float]


class Timeouts(Struct, frozen=True, kw_only=True):
    """These are in seconds, unless their names say otherwise."""

    connect: float = 5
    # For a route that describes the engine. A generation has no such limit: it stalls instead.
    answer: float = 10
    # For a route that the gateway can do without.
    optional_answer: float = 3

    check_while_up: float = 2
    check_while_down: float = 1
    # Not every change of an engine shows in its list of models.
    describe_again: float = 30
    # How long a request waits for engines that have never answered, if others have.
    discovery: float = 1
    # Between lookups of an engine's DNS name.
    resolve_again: float = 5

    stall: float = 30
    # A prompt of this many tokens earns its first token one more `stall`.
    prompt_tokens_a_stall: int = 8192
    # With no other engine to go to, a reply gets this many times as long.
    last_resort_factor: float = 10

    shortest_cooldown: float = 10
    longest_cooldown: float = 320
    # After this long a request may go back to an engine that it lost, as in a rolling restart.
    exclusion: float = 30
    busy_pause: float = 0.25
    quarantine: float = 300
