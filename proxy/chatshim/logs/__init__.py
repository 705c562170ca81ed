"""The log on standard error: how its lines are formatted, and the thread that writes them."""
