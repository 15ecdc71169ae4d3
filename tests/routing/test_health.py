import pytest

from gateway.engines.timeouts import Timeouts
from gateway.routing.health import Event, Health, State
from tests.routing.clock import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def health(clock):
    health = Health(Timeouts(), clock)
    health.record(Event.CHECK_PASSED)
    return health


def seconds_out(health, clock):
    began = clock.now
    while health.state is not State.UP:
        clock.now += 1
        health.record(Event.CHECK_PASSED)
    return clock.now - began


@pytest.mark.parametrize("event", [Event.CHECK_FAILED, Event.CONNECTION_FAILED])
def test_an_engine_that_is_gone_is_out_until_it_passes_a_check(health, clock, event):
    health.record(event)
    clock.now += 1000
    assert health.state is not State.UP
    assert seconds_out(health, clock) == 1


def test_cooldowns_double_while_trouble_recurs_and_are_forgotten_in_time(health, clock):
    lengths = []
    for _ in range(7):
        # All of its replies stall, and that is one event.
        for _ in range(5):
            health.record(Event.SERVED_BADLY)
        lengths.append(seconds_out(health, clock))
    clock.now += 321
    health.record(Event.SERVED_BADLY)
    assert [*lengths, seconds_out(health, clock)] == [10, 20, 40, 80, 160, 320, 320, 10]


def test_the_end_of_a_cooldown_does_not_bring_back_an_engine_that_has_died(health, clock):
    health.record(Event.SERVED_BADLY)
    health.record(Event.CHECK_FAILED)
    clock.now += 1000
    assert health.state is State.DOWN


def test_the_third_error_in_a_row_starts_a_cooldown(health):
    states = []
    for _ in range(3):
        health.record_error()
        states.append(health.state)
    assert states == [State.UP, State.UP, State.COOLDOWN]
