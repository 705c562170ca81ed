"""What `chatshim check` and `chatshim explain` run: a private copy of the proxy, and trial requests."""
