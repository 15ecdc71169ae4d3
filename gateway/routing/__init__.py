"""Which engine gets a request: models, pools, health and retries."""
