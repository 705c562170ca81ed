"""Writes texts from a grammar and reads texts with one, sharing no code with the printers."""

from chatshim.grammar.ir.nodes import Chars, Choice, Literal, Repeat, Rule, Sequence

AWKWARD = 'abxyzAZ019 _-."\\/\n\t\x00\x7fé\u2028中😀'


def holds(chars, character):
    return any(low <= ord(character) <= high for low, high in chars.ranges) != chars.negated


def write(root, random, steps=800):
    """A random text of the grammar, or None if the walk ran long or into a dead end."""
    pending, text = [root], []
    for _ in range(steps):
        if not pending:
            return "".join(text)
        match pending.pop():
            case Literal(literal):
                text.append(literal)
            case Chars(ranges) as chars:
                edges = [chr(point) for span in ranges for point in (*span, random.randint(*span))]
                text.append(random.choice([c for c in [*edges, *AWKWARD] if holds(chars, c)]))
            case Sequence(items):
                pending += reversed(items)
            case Choice(()):
                return None
            case Choice(options):
                pending.append(random.choice(options))
            case Repeat(item, low, high):
                count = (
                    high
                    if high and high < 70 and random.random() < 0.15
                    else low + random.choice((0, 1, 1, 2))
                )
                pending += [item] * min(count, high or count, steps)
            case Rule(_, body):
                pending.append(body)
    return None


def written(root, random, count):
    return [text for _ in range(count) if (text := write(root, random)) is not None]


def accepts(root, text):
    """Keeps every possible continuation, as llama.cpp does. A stack is a node, a count and the rest."""

    def opened(stacks):
        seen, ready = set(), set()
        while stacks:
            if (stack := stacks.pop()) in seen:
                continue
            seen.add(stack)
            node, count, rest = stack or (None, 0, None)
            match node:
                case Literal(literal) if count == len(literal):
                    stacks.append(rest)
                case Sequence(items):
                    after = rest if count + 1 == len(items) else (node, count + 1, rest)
                    stacks.append((items[count], 0, after))
                case Choice(options):
                    stacks += [(option, 0, rest) for option in options]
                case Rule(_, body):
                    stacks.append((body, 0, rest))
                case Repeat(item, low, high):
                    stacks += [rest] * (count >= low)
                    if count != high:
                        stacks.append((item, 0, (node, count + 1 if high else min(count + 1, low), rest)))
                case _:
                    ready.add(stack)
        return ready

    stacks = opened([(root, 0, None)])
    for character in text:
        moved = []
        for node, count, rest in filter(None, stacks):
            if isinstance(node, Chars):
                moved += [rest] * holds(node, character)
            elif node.text[count] == character:
                moved.append((node, count + 1, rest))
        stacks = opened(moved)
    return None in stacks
