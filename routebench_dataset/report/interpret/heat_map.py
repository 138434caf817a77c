"""A chart that is a grid of figures: a row for each series, and a column for each x."""

import io
import warnings
from textwrap import fill

from routebench_dataset.report.chart import LINE_LENGTH, PERCENT, STYLE, WIDTH, Chart
from routebench_dataset.report.table import plain

MARGINS, ROW = 1.5, 0.42  # inches
SHADES = 10  # so few that the scale is drawn as shapes, and not as an embedded image


class HeatMap(Chart):
    """`y_label` names the figure, and `span` is the range of its colours."""

    def svg(self) -> str:
        from matplotlib import colormaps, style
        from matplotlib.figure import Figure

        xs = sorted({x for own in self.series for x, _ in own.points})
        grid = [[dict(own.points).get(x) for x in xs] for own in self.series]
        values = [[cell.value if cell else float("nan") for cell in row] for row in grid]
        low, high = self.span or PERCENT
        text = io.StringIO()
        with style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text, not ours
            figure = Figure((WIDTH, MARGINS + ROW * len(grid)), layout="constrained")
            axes = figure.subplots()
            shades = colormaps["Blues"].resampled(SHADES)
            mesh = axes.pcolormesh(values, cmap=shades, vmin=low, vmax=high, edgecolors="white")
            for y, row in enumerate(grid):
                for x, cell in ((x, cell) for x, cell in enumerate(row) if cell):
                    ink = "white" if cell.value > low + 0.6 * (high - low) else "black"
                    axes.text(x + 0.5, y + 0.5, str(cell), ha="center", va="center", color=ink)
            axes.set_xticks([x + 0.5 for x in range(len(xs))], map(str, xs))
            axes.set_yticks([y + 0.5 for y in range(len(grid))], [plain(own.label) for own in self.series])
            axes.set(title=fill(plain(self.title), LINE_LENGTH), xlabel=self.x_label, frame_on=False)
            axes.tick_params(length=0)
            axes.invert_yaxis()
            figure.colorbar(mesh, label=self.y_label, location="bottom", aspect=40)
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()
