"""Compiles JSON Schema into the intermediate representation.

`document` resolves references, `keywords` reads subschemas into `normalized` schemas, `solver` splits those
into cases, and `compiler` builds each case's grammar with `objects`, `arrays`, `strings` and `numbers`.
"""
