import pytest

from gateway.core.errors import EngineBusy, EngineHungUp, EngineLost, EngineUnavailable, QuarantinedPrompt
from gateway.engines.errors import ReplyEvicted, ReplyPaused
from gateway.engines.timeouts import Timeouts
from gateway.routing.retry import Failure, RetryPolicy, Tries
from tests.routing.clock import Clock


class Request:
    """One choice of a request, which always tries the first engine that is left."""

    def __init__(self, engines="abcd", **options):
        self.clock, self.tries, self.used = Clock(), Tries(), ""
        self.policy = RetryPolicy(engines, Timeouts(), self.clock, **options)

    def fail(self, error, gave_tokens=False, was_alone=True):
        engine = self.policy.candidates(self.tries)[0]
        self.used += engine
        if gave_tokens:
            self.policy.has_had_token, self.tries = True, Tries(engine, has_begun=True)
        self.clock.now += self.policy.pause_after(Failure(engine, error, gave_tokens, was_alone), self.tries)

    def fail_until(self, ending, *arguments, **options):
        with pytest.raises(ending) as raised:
            for _ in range(1000):
                self.fail(*arguments, **options)
        assert type(raised.value) is ending
        return raised.value


@pytest.mark.parametrize(("gave_tokens", "used"), [(False, "ab"), (True, "abc")])
@pytest.mark.parametrize(("was_alone", "ending"), [(True, QuarantinedPrompt), (False, EngineUnavailable)])
def test_a_request_that_loses_engines_is_given_up_and_blamed_only_if_it_was_alone(gave_tokens, used, was_alone, ending):
    request = Request()
    request.fail_until(ending, EngineLost("Gone."), gave_tokens, was_alone)
    assert request.used == used


@pytest.mark.parametrize("first", [False, True])
def test_being_alone_once_is_no_evidence(first):
    request = Request()
    request.fail(EngineHungUp("Gone."), was_alone=first)
    request.fail_until(EngineUnavailable, EngineHungUp("Gone."), was_alone=not first)


def test_a_stream_outlives_two_engines_that_stop_together():
    request = Request()
    request.fail(EngineLost("Gone."), gave_tokens=True, was_alone=False)
    request.fail(EngineHungUp("Gone."), was_alone=False)
    assert request.policy.candidates(request.tries) == ["c", "d"]


def test_a_long_reply_may_go_back_to_an_engine_that_has_restarted():
    request = Request("ab")
    for _ in range(2):
        request.fail(EngineLost("Restarting."), gave_tokens=True)
        request.clock.now += 60
    assert request.used == "aa"


def test_pauses_are_never_blamed_on_the_prompt():
    Request().fail_until(EngineUnavailable, ReplyPaused(30), gave_tokens=True)


def test_a_reply_that_has_begun_waits_for_busy_engines_as_long_as_for_a_stall():
    request = Request("ab")
    began = request.clock.now
    request.fail(EngineLost("Gone."), gave_tokens=True)
    request.fail_until(EngineBusy, EngineBusy("Full."))
    assert request.clock.now - began == 30


def test_a_new_request_hears_at_once_of_the_engine_that_will_be_free_first():
    request, errors = Request("abc"), [EngineBusy("Full.") for _ in range(3)]
    for error, seconds in zip(errors, (30, 7, 20), strict=True):
        error.retry_after = seconds
    request.fail(errors[0])
    request.fail(errors[1])
    assert request.fail_until(EngineBusy, errors[2]).retry_after == 7


def test_an_evicted_reply_goes_on_at_its_only_engine_but_not_for_ever():
    request = Request("a")
    for _ in range(20):
        request.fail(ReplyEvicted("Full."), gave_tokens=True)
    request.fail_until(ReplyEvicted, ReplyEvicted("Full."))
