# For `promtool test rules`: each alert fires on its trouble, and none on a healthy gateway.
rule_files: [../../config/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="harmony-gateway"}', values: 1x20 }
      - { series: 'harmony_gateway_engine_up{engine="a"}', values: 1x20 }
      - { series: 'harmony_gateway_engine_requests_total{engine="a"}', values: 0+100x20 }
      - { series: 'harmony_gateway_engine_requests_total{engine="a",error="engine_refused"}', values: 0+100x20 }
      - { series: 'harmony_gateway_requests_total{status="200"}', values: 0+100x20 }
      - { series: 'harmony_gateway_requests_total{status="429",error="rate_limit_exceeded"}', values: 0+100x20 }
      - { series: 'harmony_gateway_queue_seconds_bucket{le="0.0"}', values: 0+100x20 }
      - { series: 'harmony_gateway_queue_seconds_bucket{le="+Inf"}', values: 0+100x20 }
      - { series: 'harmony_gateway_first_token_seconds_bucket{le="1.0"}', values: 0+100x20 }
      - { series: 'harmony_gateway_first_token_seconds_bucket{le="+Inf"}', values: 0+100x20 }
      - { series: 'harmony_gateway_store_failures_total{cause="usage_delayed"}', values: 3x20 }
      - { series: harmony_gateway_dropped_log_lines_total, values: 3x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 15m, exp_samples: [] }
  - interval: 1m
    input_series:
      - { series: 'up{job="harmony-gateway"}', values: 0x20 }
      - { series: 'harmony_gateway_engine_up{engine="a"}', values: 0x20 }
      - { series: 'harmony_gateway_engine_requests_total{engine="a"}', values: 0+100x20 }
      - { series: 'harmony_gateway_engine_requests_total{engine="a",error="engine_error"}', values: 0+10x20 }
      - { series: 'harmony_gateway_requests_total{status="200"}', values: 0+100x20 }
      - { series: 'harmony_gateway_requests_total{status="200",error="engine_error"}', values: 0+5x20 }
      - { series: 'harmony_gateway_queue_seconds_bucket{le="1.0"}', values: 0+80x20 }
      - { series: 'harmony_gateway_queue_seconds_bucket{le="5.0"}', values: 0+100x20 }
      - { series: 'harmony_gateway_queue_seconds_bucket{le="+Inf"}', values: 0+100x20 }
      - { series: 'harmony_gateway_first_token_seconds_bucket{le="10.0"}', values: 0+80x20 }
      - { series: 'harmony_gateway_first_token_seconds_bucket{le="30.0"}', values: 0+100x20 }
      - { series: 'harmony_gateway_first_token_seconds_bucket{le="+Inf"}', values: 0+100x20 }
      - { series: 'harmony_gateway_store_failures_total{cause="usage_delayed"}', values: 0+1x20 }
      - { series: harmony_gateway_dropped_log_lines_total, values: 0+1x20 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 15m
        exp_samples: [{ value: 9 }]
