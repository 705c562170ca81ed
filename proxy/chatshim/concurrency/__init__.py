"""Keeps slow work off the event loop: which thread runs a job, and how a job is timed and interrupted."""
