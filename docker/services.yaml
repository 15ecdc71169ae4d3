# What the services of compose.yaml extend. Every engine listens on port 8000, which is never published.
x-logging: &logging
  driver: json-file
  options: {max-size: 50m, max-file: "5"}

x-gpus: &gpus
  resources:
    reservations:
      devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

# The first start downloads the weights.
x-patience: &patience {interval: 10s, timeout: 10s, retries: 6, start_period: 2h}

services:
  base:
    restart: unless-stopped
    logging: *logging
    security_opt: ["no-new-privileges:true"]

  gateway:
    extends: base
    build: {context: .., dockerfile: docker/Dockerfile}
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    ulimits: {nofile: 65536}
    extra_hosts: ["host.docker.internal:host-gateway"]
    # The gateway exits at most 5 s after its drain.
    stop_grace_period: 70s
    environment:
      HARMONY_GATEWAY_DRAIN_SECONDS: "60"

  vllm:
    extends: base
    image: vllm/vllm-openai:v0.36.0
    entrypoint: [vllm, serve]
    command: >-
      ${STACK_MODEL:-openai/gpt-oss-20b} --host 0.0.0.0 --port 8000
      --enable-prompt-tokens-details --enable-scale-out ${STACK_VLLM_ARGS:-}
    environment:
      HF_TOKEN:
      VLLM_NO_USAGE_STATS: "1"
      # With auto, vLLM falls back to its Python front end for flags that the Rust one lacks.
      VLLM_USE_RUST_FRONTEND: ${STACK_VLLM_RUST:-auto}
    volumes: ["weights:/root/.cache/huggingface", "kernels:/root/.cache/vllm"]
    shm_size: 16g
    deploy: *gpus
    healthcheck:
      <<: *patience
      test: [CMD, python3, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')"]

  sglang:
    extends: base
    image: lmsysorg/sglang:v1.0.1
    entrypoint: [sglang, serve]
    command: >-
      --model-path ${STACK_MODEL:-openai/gpt-oss-20b} --host 0.0.0.0 --port 8000
      --incremental-streaming-output ${STACK_SGLANG_ARGS:-}
    environment:
      HF_TOKEN:
    volumes: ["weights:/root/.cache/huggingface", "kernels:/root/.cache/sglang"]
    shm_size: 16g
    deploy: *gpus
    healthcheck:
      <<: *patience
      # Its /health generates a token.
      test: [CMD, python3, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/ready')"]

  llamacpp-cpu:
    extends: base
    image: ghcr.io/ggml-org/llama.cpp:server-b9282
    command: >-
      --hf-repo ${STACK_GGUF:-ggml-org/gpt-oss-20b-GGUF} --host 0.0.0.0 --port 8000
      --swa-full --no-ui --no-slots --ctx-size ${STACK_LLAMACPP_CONTEXT:-32768} ${STACK_LLAMACPP_ARGS:-}
    environment:
      HF_TOKEN:
      LLAMA_CACHE: /weights/llama.cpp
    volumes: ["weights:/weights"]
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/health"]

  llamacpp:
    extends: llamacpp-cpu
    image: ghcr.io/ggml-org/llama.cpp:server-cuda-b9282
    deploy: *gpus
