"""Runs llama.cpp's own server tests on the server alone, then those that pass through chatshim."""
