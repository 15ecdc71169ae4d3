"""vLLM's command line, less the CPU platform's set-up of kernels, which only an engine needs."""

from vllm.platforms import current_platform

type(current_platform).check_and_update_config = classmethod(lambda cls, config: None)

from vllm.entrypoints.cli.main import main  # noqa: E402

if __name__ == "__main__":
    main()
