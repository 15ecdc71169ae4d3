# Prometheus alert rules. Name this file under rule_files; docs/observability.md has the whole set-up.
groups:
  - name: harmony-gateway
    rules:
      - alert: HarmonyGatewayDown
        expr: up{job="harmony-gateway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can't be scraped. It is down, or refuses the key for its metrics."

      - alert: HarmonyGatewayNoEngine
        expr: max by (job, instance) (harmony_gateway_engine_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reaches none of its engines."

      - alert: HarmonyGatewayEngineDown
        expr: min by (job, engine) (harmony_gateway_engine_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The engine {{ $labels.engine }} takes no requests. The gateway's log says why."

      - alert: HarmonyGatewayEngineErrors
        expr: >-
          sum by (job, engine) (rate(harmony_gateway_engine_requests_total{error=~"engine_error|engine_unavailable"}[5m]))
          / sum by (job, engine) (rate(harmony_gateway_engine_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The engine {{ $labels.engine }} fails {{ $value | humanizePercentage }} of its requests."

      # A stream that fails midway has status 200 and an error.
      - alert: HarmonyGatewayRequestErrors
        expr: >-
          sum by (job) (rate(harmony_gateway_requests_total{error!="",status=~"200|5.."}[5m]))
          / sum by (job) (rate(harmony_gateway_requests_total[5m])) > 0.02
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail through no fault of the client."

      - alert: HarmonyGatewayFull
        expr: histogram_quantile(0.9, sum by (job, le) (rate(harmony_gateway_queue_seconds_bucket[5m]))) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One request in ten waits over a second for a slot. Add an engine, or raise max_concurrency."

      - alert: HarmonyGatewaySlowFirstToken
        expr: >-
          histogram_quantile(0.9, sum by (job, model, le) (rate(harmony_gateway_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One request in ten to {{ $labels.model }} waits over 10 s for its first token."

      - alert: HarmonyGatewayStoreFailing
        expr: sum by (job, cause) (increase(harmony_gateway_store_failures_total[5m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The store is in trouble ({{ $labels.cause }}). Stop no gateway until it is back."

      - alert: HarmonyGatewayLogLinesDropped
        expr: increase(harmony_gateway_dropped_log_lines_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops log lines, since its standard output is not read in time."
