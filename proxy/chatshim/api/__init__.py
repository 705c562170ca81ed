"""Client dialects: a body becomes a Request, and Events become bytes."""
