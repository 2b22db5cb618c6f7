"""Redraw the tutorial's pictures by running its code: python docs/draw.py"""

import contextlib
import io
import re
import tempfile
from pathlib import Path
from typing import Any

from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).resolve().parent
CODE_OR_PICTURE = re.compile(r"```python\n(.*?)```|!\[[^\]]*\]\((\S+\.png)\)", re.DOTALL)


def draw(page: Path, folder: Path) -> dict[str, Any]:
    """Run a page's code, and return its variables.

    Each picture on the page is the figure that the code above it drew. It is saved at its link's
    path from `folder`.
    """
    variables = {"__name__": "page"}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for code, picture in CODE_OR_PICTURE.findall(page.read_text(encoding="utf-8")):
            if code:
                exec(code, variables)
            else:
                save_figure(folder / picture)
    return variables


def save_figure(path: Path) -> None:
    """Save and close the one open figure. A palette makes the file a third of the size."""
    (figure,) = map(pyplot.figure, pyplot.get_fignums())
    figure.set_size_inches(6, 3.6)
    figure.savefig(full_colour := io.BytesIO(), dpi=100, bbox_inches="tight")
    pyplot.close(figure)
    path.parent.mkdir(exist_ok=True)
    Image.open(full_colour).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path)


if __name__ == "__main__":
    pyplot.switch_backend("Agg")
    draw(DOCS / "tutorial.md", DOCS)
