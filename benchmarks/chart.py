"""The ratios to the best peer as an SVG. It has a ground of its own, so it reads on a page of any colour."""

import math
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 200, 570, 84, 26
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-size: 15px; font-weight: 600 }
.faint { fill: #59636e } .ground { fill: #fff; stroke: #d1d9e0 } line { stroke: #d1d9e0 } .even { stroke: #59636e }
.less { fill: #2f81f7 } .more { fill: #db6d28 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .faint { fill: #9198a1 } .ground { fill: #0d1117; stroke: #3d444d }
  line { stroke: #3d444d } .even { stroke: #9198a1 }
}
"""
_TITLE = "The gateway's CPU as a multiple of the cheapest peer's"


def svg(ratios):
    """`ratios` maps a workload to its ratio and the peer's name. The scale is logarithmic, and bars start at 1."""
    powers = [math.log2(ratio) for ratio, _ in ratios.values()]
    low, high = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    bottom = _TOP + _ROW * len(ratios)

    def x(power):
        return round(_LEFT + (power - low) / (high - low) * (_RIGHT - _LEFT), 1)

    parts = [
        f'<rect class="ground" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{bottom + 35}" rx="6"/>',
        _text(16, 28, _TITLE, "title"),
        _text(x(0) - 8, _TOP - 12, "← less CPU", "faint", "end"),
        _text(x(0) + 8, _TOP - 12, "more CPU →", "faint"),
        _text(_RIGHT + 56, _TOP - 12, "Cheapest peer", "faint"),
        _text(16, 48, "Logarithmic scale", "faint"),
    ]
    for power in range(low, high + 1):
        kind = "grid" if power else "even"
        parts.append(f'<line class="{kind}" x1="{x(power)}" x2="{x(power)}" y1="{_TOP - 4}" y2="{bottom}"/>')
        parts.append(_text(x(power), bottom + 20, f"{2**power:g}", "faint", "middle"))
    for number, (name, (ratio, peer)) in enumerate(ratios.items()):
        y, end = _TOP + _ROW * number, x(math.log2(ratio))
        kind, place = ("more", (end + 6, "start")) if ratio > 1 else ("less", (end - 6, "end"))
        parts += [
            _text(16, y + 16, name),
            f'<rect class="{kind}" x="{min(end, x(0))}" y="{y + 3}" width="{abs(end - x(0)):.1f}" height="17"/>',
            _text(round(place[0], 1), y + 16, f"{ratio:.2f}", anchor=place[1]),
            _text(_RIGHT + 56, y + 16, peer, "faint"),
        ]
    size = f'width="{_WIDTH}" height="{bottom + 36}" viewBox="0 0 {_WIDTH} {bottom + 36}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>{_TITLE}</title><style>{_STYLE}</style>'
    return "\n".join([head, *parts, "</svg>\n"])


def _text(x, y, text, kind="plain", anchor="start"):
    return f'<text class="{kind}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
