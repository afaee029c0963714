"""Helpers that create and inspect matplotlib axes."""

from matplotlib.figure import Figure

NAME_WITH_MARKUP = r"_$\x$<b>"  # Hidden by legends, invalid as math text, and a tag in SVG.


def create_axes():
    """Return axes that pyplot does not track."""
    return Figure().subplots()


def list_visible_labels(ax):
    """Return the non-empty Text artists of `ax`, except its title and the ticks outside its limits."""
    labels = [*ax.texts, ax.xaxis.label, ax.yaxis.label]
    if legend := ax.get_legend():
        labels += legend.get_texts()
    for dimension, axis in enumerate((ax.xaxis, ax.yaxis)):
        low, high = sorted(axis.get_view_interval())
        labels += [tick for tick in axis.get_ticklabels() if low <= tick.get_position()[dimension] <= high]
    return [label for label in labels if label.get_text().strip()]


def get_visible_text(ax):
    return " ".join(word for label in list_visible_labels(ax) for word in label.get_text().split())
