"""A reverse proxy that gives the model exactly the right tokens, whichever server runs it."""
