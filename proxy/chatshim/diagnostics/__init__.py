"""What `check` and `explain` run: a private copy of the proxy, trial requests, and offline planning."""
