"""Turns a request's tools into those that the model is offered, and their calls into items."""
