# `make up` writes .env and starts one profile. docs/deployment.md lists the profiles and the STACK_ variables.
name: harmony-gateway

# Without this, Compose would say only "no service selected".
x-profile: ${COMPOSE_PROFILES:?run `make up`, or name a profile in .env, such as demo or vllm}

x-settings: &settings
  HARMONY_GATEWAY_API_KEY: ${STACK_API_KEY:?run `make up`, or put a key in .env}
  HARMONY_GATEWAY_SECRET: ${STACK_SECRET:?run `make up`, or put 32 or more random characters in .env}
  HARMONY_GATEWAY_OLD_SECRET: ${STACK_OLD_SECRET:-}
  HARMONY_GATEWAY_BACKEND_KEY: ${STACK_BACKEND_KEY:-}
  HARMONY_GATEWAY_CONFIG: ${STACK_CONFIG:+/etc/harmony-gateway/gateway.toml}${STACK_CONFIG_FOLDER:+/config/gateway.toml}
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:

# A container does not see a mounted file being replaced, as editors and `harmony-gateway key` do. In a folder it does.
x-config-folder: &config-folder
  type: bind
  source: ${STACK_CONFIG_FOLDER:-/dev/null}
  target: /config
  read_only: true
  bind: {create_host_path: false}

x-config: &config
  type: bind
  source: ${STACK_CONFIG:-/dev/null}
  target: /etc/harmony-gateway/gateway.toml
  read_only: true
  bind: {create_host_path: false}

x-published: &published ["${STACK_HOST:-127.0.0.1}:${STACK_PORT:-8800}:8800"]

x-as-engine: &as-engine
  default: {aliases: [engine]}

services:
  demo:
    profiles: [demo]
    extends: {file: docker/services.yaml, service: gateway}
    environment:
      <<: *settings
      HARMONY_GATEWAY_DEMO: "true"
    volumes: ["data:/data", *config, *config-folder]
    ports: *published

  # It needs no depends_on: until the engine answers, requests get a 503 that says why.
  gateway:
    profiles: [vllm, sglang, llamacpp, llamacpp-cpu, external]
    extends: {file: docker/services.yaml, service: gateway}
    environment:
      <<: *settings
      HARMONY_GATEWAY_BACKEND: ${STACK_BACKEND:-http://engine:8000}
    volumes: ["data:/data", *config, *config-folder]
    ports: *published

  vllm:
    profiles: [vllm]
    extends: {file: docker/services.yaml, service: vllm}
    networks: *as-engine

  sglang:
    profiles: [sglang]
    extends: {file: docker/services.yaml, service: sglang}
    networks: *as-engine

  llamacpp:
    profiles: [llamacpp]
    extends: {file: docker/services.yaml, service: llamacpp}
    networks: *as-engine

  llamacpp-cpu:
    profiles: [llamacpp-cpu]
    extends: {file: docker/services.yaml, service: llamacpp-cpu}
    networks: *as-engine

  proxy:
    profiles: [scale, scale-external]
    extends: {file: docker/services.yaml, service: base}
    image: nginx:1.31.1-alpine
    entrypoint: [nginx, -e, stderr, -c, /etc/nginx/nginx.conf]
    user: "101:101"
    read_only: true
    # Request bodies wait here, so that they can be sent to another replica.
    tmpfs: ["/tmp:size=2g"]
    cap_drop: [ALL]
    ulimits: {nofile: 65536}
    volumes: ["./docker/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: *published
    stop_signal: SIGQUIT
    stop_grace_period: 70s
    depends_on:
      replica: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8800/health"]
      interval: 10s

  replica:
    profiles: [scale, scale-external]
    extends: {file: docker/services.yaml, service: gateway}
    deploy:
      replicas: ${STACK_REPLICAS:-2}
    environment:
      <<: *settings
      HARMONY_GATEWAY_BACKEND: ${STACK_BACKEND:-http://engine-0:8000,http://engine-1:8000}
      HARMONY_GATEWAY_STORE: postgresql://gateway:${STACK_DATABASE_PASSWORD:-}@postgres/gateway
    volumes: [*config, *config-folder]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    profiles: [scale, scale-external]
    extends: {file: docker/services.yaml, service: base}
    image: postgres:18.6-bookworm
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: gateway
      POSTGRES_PASSWORD: ${STACK_DATABASE_PASSWORD:?run `make up`, or put random letters and digits in .env}
    volumes: ["database:/var/lib/postgresql"]
    shm_size: 256m
    networks: [database]
    healthcheck:
      # Over TCP, since the server that runs during the first set-up listens on a socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gateway]
      interval: 5s
      start_period: 60s

  # One service each, since a conversation finds its engine by URL.
  engine-0:
    profiles: [scale]
    extends: {file: docker/services.yaml, service: "${STACK_SCALE_ENGINE:-vllm}"}
    environment:
      CUDA_VISIBLE_DEVICES: ${STACK_ENGINE_0_GPUS:-0}

  engine-1:
    profiles: [scale]
    extends: {file: docker/services.yaml, service: "${STACK_SCALE_ENGINE:-vllm}"}
    environment:
      CUDA_VISIBLE_DEVICES: ${STACK_ENGINE_1_GPUS:-1}

networks:
  database: {internal: true}

volumes:
  data:
  database:
  weights:
  kernels:
