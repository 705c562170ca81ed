"""Black-box tests: chatshim as a user runs it, driven by the official SDK."""
