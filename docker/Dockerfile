# Build from the repository's root: docker build --file docker/Dockerfile --tag harmony-gateway .
FROM python:3.11.17-slim-bookworm AS base

FROM base AS build
WORKDIR /src
COPY requirements/runtime.txt ./
# Exactly the locked wheels. Without --no-deps pip would resolve the dependencies again, and a source package would
# fetch build tools that are not locked.
RUN python -m venv --without-pip /opt/gateway \
    && python -m pip --python /opt/gateway install --no-cache-dir \
        --no-deps --only-binary :all: --require-hashes --requirement runtime.txt
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY gateway gateway
RUN python -m pip --python /opt/gateway install --no-cache-dir --no-index --no-deps --no-build-isolation . \
    && python -m pip --python /opt/gateway uninstall --yes hatchling editables

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data gateway \
    && install --directory --owner 10001 --group 10001 --mode 700 /data
COPY --from=build /opt/gateway /opt/gateway
ENV PATH=/opt/gateway/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HARMONY_GATEWAY_HOST=0.0.0.0 \
    HARMONY_GATEWAY_PORT=8800 \
    HARMONY_GATEWAY_STORE=/data/store.sqlite
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
EXPOSE 8800
# /health and not /ready: restarting the gateway would not bring an engine back.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/health' % os.environ['HARMONY_GATEWAY_PORT'])"]
ENTRYPOINT ["harmony-gateway"]
CMD ["serve"]
