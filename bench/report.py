"""Tables and the plot."""

import math


def table(head, rows):
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), end="\n\n", flush=True)


def plot(costs, titles):
    """An SVG of `costs[proxy][column]`: a group of bars for each column, on one logarithmic axis."""
    left, decade, row = 110, 130, 22
    shapes, y = [], 14
    for column, title in titles.items():
        y += row
        shapes.append(f'<text x="12" y="{y - 6}" font-weight="bold">{title}</text>')
        for name, cost in sorted(costs.items(), key=lambda entry: entry[1][column]):
            width = decade * max(math.log10(cost[column]) - 1, 0.02)
            colour = "#0b7a75" if name == "chatshim" else "#aab4be"
            shapes += [
                f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
                f'<rect x="{left}" y="{y + 2}" width="{width:.0f}" height="{row - 5}" fill="{colour}"/>',
                f'<text x="{left + width + 6:.0f}" y="{y + 14}">{cost[column]:,.0f}</text>',
            ]
            y += row
        y += 8
    shapes.append(f'<text x="{left}" y="{y + 12}" fill="#667">CPU microseconds; logarithmic, from 10</text>')
    size = f'width="{left + 4 * decade}" height="{y + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
