"""The FastAPI application: routes, authentication, body limits, event streams and error replies."""
