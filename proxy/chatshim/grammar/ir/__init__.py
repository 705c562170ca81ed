"""The intermediate representation that every constraint is read into, and the algorithms on it."""
