"""`harmony-gateway doctor`: whether an engine is fit to serve gpt-oss through the gateway."""
