"""Tables, printed as the Markdown that the performance page holds."""

from collections.abc import Iterable, Sequence
from statistics import median


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [columns, ["---"] * len(columns), *rows]
    print(f"\n### {title}\n")
    for line in lines:
        print("|", " | ".join(map(str, line)), "|", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.1f}" if seconds < 0.02 else f"{seconds * 1000:,.0f}"


def median_and_worst(delays: list[float]) -> str:
    return f"{ms(median(delays))} / {ms(max(delays))}"


def chart(rates: dict[str, float], highlight: str, path: str) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    ranked = dict(sorted(rates.items(), key=lambda item: item[1]))
    figure = Figure(figsize=(7, 0.3 * len(ranked) + 0.8), layout="tight")
    axes = figure.subplots()
    colors = ["#1f6feb" if label == highlight else "#afb8c1" for label in ranked]
    bars = axes.barh(list(ranked), [rate / 1e6 for rate in ranked.values()], color=colors)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_xlabel("million records a second (100 B, 6 partitions)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
