"""The chart in docs/performance.md."""

from matplotlib.figure import Figure


def draw(tables, file):
    figure, colours = Figure(figsize=(10, 3.4), layout="constrained"), {}
    for axes, table in zip(figure.subplots(1, len(tables)), tables, strict=True):
        for name in table.samples:
            colour = colours.setdefault(name, f"C{len(colours)}")
            medians = table.medians(name)
            width = 3 if name == "Planloom" else 1.2
            axes.plot(
                *zip(*medians.items(), strict=True),
                "o-",
                color=colour,
                linewidth=width,
                markersize=4,
                label=name,
            )
        axes.set(title=table.title, xlabel="steps in the run", xscale="log")
        axes.set(yscale="log") if "KB" in table.title else axes.set(ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(file, dpi=110, metadata={"Software": None})
