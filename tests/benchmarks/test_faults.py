from benchmarks.faults.run import Scale, run

SMALL = Scale(
    streams=48,
    rounds=1,
    round_seconds=6,
    words=20,
    seconds_a_token=0.03,
    ramp_seconds=1,
    stall_seconds=2,
    outage_seconds=2,
    background_share=0.25,
)


def test_streams_end_right_and_nothing_is_lost_through_every_fault(postgres):
    figures = run(postgres, SMALL)
    assert not figures.breaches(), figures.table()
    assert len(figures.right) == 4 and figures.read_back and figures.refused["store_unavailable"], figures.table()
