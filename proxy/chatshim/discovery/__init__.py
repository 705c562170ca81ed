"""Probes a server, once for each model, into the `Profile` from which requests are planned."""
