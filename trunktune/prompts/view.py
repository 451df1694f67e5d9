"""What will be trained, drawn once for the terminal and for the dashboard."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from trunktune.prompts.tokens import Tokens

CHARACTERS_SHOWN = 1500
_TRAINED = "#063b1e on #b9f0cd"
REASONS = {
    "too_long": "longer than prompt.max_length",
    "empty_answer": "with an empty answer",
    "empty_prompt": "with an empty prompt",
    "zero_weight": "with weight 0 on every answer",
    "refused_by_template": "that the template refuses",
    "no_rejected_answer": "without a rejected answer",
    "identical_pair": "whose two answers are the same",
    "raw_text": "of raw text, which has no prompt",
}


def printable(text: str) -> str:
    """Control characters as their pictures, so that data cannot steer the terminal."""
    pictured = re.sub(r"[\x00-\x08\x0b-\x1f]", lambda match: chr(0x2400 + ord(match[0])), text)
    return re.sub(r"[\x7f-\x9f]", "\ufffd", pictured)


def sample_views(tokens: Tokens) -> Iterator[Group]:
    """A view for each stored example, or for each pair of them."""
    titles = {
        "sft": ["Example {}"],
        "dpo": ["Pair {}, chosen", "Pair {}, rejected"],
        "rlhf": ["The policy's prompt {}"],
    }[tokens.facts["objective"]]
    samples = tokens.facts["samples"]
    for number, start in enumerate(range(0, len(samples), len(titles)), 1):
        named = zip(samples[start:], titles, strict=False)
        yield Group(*(_example_view(sample, title.format(number)) for sample, title in named))


def _example_view(stretches: Sequence[Mapping[str, Any]], title: str) -> Group:
    text = Text()
    for stretch in stretches:
        shown = printable(stretch["text"])
        if (hidden := len(shown) - CHARACTERS_SHOWN) > 0:
            half = CHARACTERS_SHOWN // 2
            shown = f"{shown[:half]} [… {hidden:,} characters …] {shown[-half:]}"
        style = [_TRAINED * stretch["trained"], "bold underline" * stretch["control"]]
        # The brackets show the trained part where colour is lost, as in a log.
        if stretch["trained"] and not text.plain.endswith("⟧"):
            text.append("⟦")
        elif stretch["trained"]:
            text.right_crop(1)
        text.append(shown.replace("\n", "↵\n"), " ".join(style).strip())
        text.append("⟧" * stretch["trained"])
    legend = (" (", ("⟦trained⟧", _TRAINED), ", ", ("control token", "bold underline"), ")")
    return Group(Text.assemble((title, "bold"), *legend), text, "")


def losses_in_words(splits: Mapping[str, Any]) -> Iterator[str]:
    """What was dropped or cut, and why."""
    for name, split in splits.items():
        for reason, count in split["dropped"].items():
            if count:
                # A long test item is still answered; only training is bound by the length.
                verb = "would drop" if name == "test" else "dropped"
                first = split["first_dropped"][reason]
                yield f"{name}: {verb} {count:,} {REASONS[reason]} (first: {first})."
        if split["cut"]:
            yield f"{name}: {split['cut']:,} turns lose their oldest rounds to prompt.max_length."


def tokens_view(tokens: Tokens) -> Group:
    facts = tokens.facts
    parts: list[RenderableType] = list(sample_views(tokens))
    columns = ("records", "examples", "tokens", "trained_tokens", "tree_tokens")
    counts = Table("split", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in (*columns, "dropped"):
        counts.add_column(column.replace("_", " "), justify="right")
    for name, split in facts["splits"].items():
        numbers = [*(split[column] for column in columns), sum(split["dropped"].values())]
        counts.add_row(name, *(f"{number:,}" for number in numbers))
    train = facts["splits"]["train"]
    saving = (
        f"In steps of {facts['batch_size']} records, the tree computes "
        f"{train['tokens'] / train['tree_tokens']:.2f}× fewer tokens than separate rows."
    )
    parts += [
        counts,
        "",
        saving,
        *(Text(printable(line)) for line in losses_in_words(facts["splits"])),
    ]

    lengths = Table.grid(padding=(0, 1))
    for justify in ("right", "right", "left"):
        lengths.add_column(justify=justify)
    most = max(bar["count"] for bar in facts["lengths"])
    for bar in facts["lengths"]:
        drawn = Text("█" * -(-40 * bar["count"] // most), "#4c78a8")
        lengths.add_row(f"{bar['from']}–{bar['to']}", f"{bar['count']:,}", drawn)
    return Group(*parts, "", Text("Lengths of the training examples, in tokens", "bold"), lengths)


def as_html(view: RenderableType) -> str:
    console = Console(file=io.StringIO(), record=True, width=100, highlight=False)
    console.print(view)
    return console.export_html(inline_styles=True).replace(
        '<pre style="', '<pre style="font-size:12px;'
    )
