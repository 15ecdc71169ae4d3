"""A scripted engine that speaks vLLM's token wire, for trying the gateway without a model."""
