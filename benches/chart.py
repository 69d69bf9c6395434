"""Draw docs/kernels.svg from the matvec table in docs/bench.md."""

import re
from statistics import geometric_mean

from common import ROOT

WIDTH, LEFT, PLOT, TOP, PITCH, FULL_SCALE = 720, 60, 540, 56, 36, 3000
# Colours that read on a light page and on a dark one.
STYLE = "text{font:13px sans-serif;fill:#7d8590}.ours{fill:#3b7de8}.theirs{fill:#9aa3af}"


def main() -> None:
    three = r"(\d+ / \d+ / \d+)"
    rows = re.findall(
        rf"^\| (\w+) \| {three} \| {three} \| \w+ \| ([\d.]+) ", (ROOT / "docs/bench.md").read_text(), re.M
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {TOP + PITCH * len(rows)}">',
        f"<style>{STYLE}</style>",
        '<text y="16" font-weight="bold">matvec on an H100: GB/s of weights, mean of three shapes</text>',
        f'<rect class="ours" x="{LEFT}" y="29" width="12" height="12"/><text x="{LEFT + 18}" y="40">qtool</text>',
        '<rect class="theirs" x="130" y="29" width="12" height="12"/><text x="148" y="40">ggml Vulkan</text>',
    ]
    for index, (name, theirs, ours, ratio) in enumerate(rows):
        top = TOP + PITCH * index
        parts.append(f'<text y="{top + 19}">{name}</text>')
        for style, speeds, y, note in ("ours", ours, top, f" ({ratio}x)"), ("theirs", theirs, top + 15, ""):
            speed = geometric_mean(map(float, speeds.split("/")))
            width = PLOT * speed / FULL_SCALE
            parts.append(f'<rect class="{style}" x="{LEFT}" y="{y}" width="{width:.0f}" height="13" rx="2"/>')
            parts.append(f'<text x="{LEFT + width + 6:.0f}" y="{y + 11}">{speed:.0f}{note}</text>')
    (ROOT / "docs/kernels.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
