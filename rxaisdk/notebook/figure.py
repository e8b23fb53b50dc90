"""A figure that shows in a notebook without pyplot, which would keep it in memory.

This is a module of its own so that matplotlib, which is slow to import, loads only for a plot.
"""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()
