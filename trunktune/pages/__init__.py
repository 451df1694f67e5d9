"""Self-contained HTML. The dashboard shows it in a small frame, and runs no JavaScript."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_PAGES = Environment(
    loader=PackageLoader("trunktune", "pages"), autoescape=True, undefined=StrictUndefined
)


def render_page(name: str, **values: Any) -> str:
    return _PAGES.get_template(name).render(**values)


def loss_chart(history: dict[str, Any]) -> str:
    """The loss curve, as the address of an embedded image."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7.6, 2.7), layout="constrained")
    axes = figure.subplots()
    losses = history["losses"]
    axes.plot(
        range(1, len(losses) + 1), losses, ".-" if len(losses) < 20 else "-", label="training"
    )
    if history["validation"]:
        axes.plot(*zip(*history["validation"], strict=True), "o-", label="validation")
    axes.set(xlabel="step", ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
