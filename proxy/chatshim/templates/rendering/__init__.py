"""Compiles and runs Jinja chat templates as transformers does, within limits on time and memory."""
