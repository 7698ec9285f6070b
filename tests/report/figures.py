"""Reading back what a plot drew."""

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


def drawn(table, kind=None, render=False, **options):
    ax = Figure(layout="constrained").subplots()
    assert table.plot(kind, ax, **options) is ax
    if render:
        FigureCanvasAgg(ax.figure).draw()
    return ax


def shown(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def only(ax, gid):
    (artist,) = shown(ax, gid)
    return artist


def spans(broken_line):
    return broken_line.reshape(-1, 3)[:, :2]


def _read(labels):
    return [label.get_text().replace(r"\$", "$") for label in labels]


def texts(ax, gid):
    return _read(shown(ax, gid))


def ticks(ax, axis):
    return _read(ax.get_xticklabels() if axis == "x" else ax.get_yticklabels())


def legend(ax):
    return _read(ax.get_legend().get_texts())
