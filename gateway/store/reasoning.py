"""The earlier name of the call store, until its callers have moved."""

from gateway.store.calls import CallStore

ReasoningStore = CallStore
