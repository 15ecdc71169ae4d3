"""Starts a front end on a scripted engine, sends it requests, checks the replies and reads its clocks."""
