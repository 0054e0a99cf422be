"""Draws each row's ratio as a bar: to the right of 1 for a win, and to the left for a loss."""

from collections.abc import Mapping

WIN, LOSS = "#3b7ea1", "#c4452d"
TICKS = (0.25, 0.5, 1, 2, 4, 8)


def draw(ratios: Mapping[str, float], path: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.21 * len(ratios)), layout="constrained")
    axes, values = figure.subplots(), list(ratios.values())
    names, colours = [name.replace("`", "") for name in ratios], [WIN if value >= 1 else LOSS for value in values]
    bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(min(*values, 1) / 1.4, max(*values, 1) * 1.4), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_locator(matplotlib.ticker.FixedLocator(TICKS))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title("Speed against the fastest peer in each row")
    axes.spines[["top", "right", "left"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
