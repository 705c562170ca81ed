"""Learns what a template accepts and which markers it writes, by rendering sample chats."""
