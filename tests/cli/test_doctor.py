from harness.engine import Say
from harness.gateway import free_port, run_command
from harness.harmony import answer, call


def test_an_engine_that_ignores_what_it_is_sent_gets_advice(engine):
    engine.say(answer("Hi"), Say([200002, 64]), answer("Hi"))
    result = run_command("doctor", "--backend", engine.url, "--trials", 1)
    assert result.returncode == 1
    for finding in (
        "does not stop at <|return|>",
        "took a prompt longer",
        "ignored it",
        "--enable-prompt-tokens-details",
        "VLLM_USE_RUST_FRONTEND=auto",
    ):
        assert finding in result.stdout


def test_a_model_that_completes_the_loop(engine):
    calls = [("get_weather", "Paris"), ("get_time", "Tokyo"), ("get_weather", "Tokyo")]
    loop = [step for name, city in calls for step in (call(name, f'{{"city":"{city}"}}'), answer("So."))]
    probes = [answer("Hi"), Say([200002]), Say([200012]), *[answer("Hi")] * 4]
    engine.say(*probes, *loop, answer("No."))
    output = run_command("doctor", "--backend", engine.url, "--trials", 1).stdout
    assert "header plain            grammar envelope .  100% of loops, 6 of 6 steps" in output
    assert output.count("x  0% of loops, 0 of 6 steps") == 5


def test_no_engine():
    result = run_command("doctor", "--backend", f"http://127.0.0.1:{free_port()}")
    assert result.returncode == 1 and "does not answer" in result.stdout
