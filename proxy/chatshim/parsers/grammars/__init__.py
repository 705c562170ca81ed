"""Builds the grammars that constrain a reply to valid tool calls, in the model's own syntax."""
