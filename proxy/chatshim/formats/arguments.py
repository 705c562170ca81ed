from chatshim import grammar


def arguments_grammar(tool, notation, *, extra_keys, lenient):
    schema = grammar.compile_schema(tool.parameters, extra_keys=extra_keys)
    return schema.root, schema.relaxed
