import asyncio
import gc

from gateway.core.tasks import SingleFlight


def test_a_shared_failure_that_nobody_awaits_is_not_logged(caplog):
    """Its message may quote a request."""

    async def fail():
        await asyncio.sleep(0.01)
        raise ValueError("The user's pattern")

    async def leave_early():
        SingleFlight().run(fail).cancel()
        await asyncio.sleep(0.02)
        gc.collect()

    asyncio.run(leave_early())
    assert "pattern" not in caplog.text
