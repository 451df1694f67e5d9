"""What the manual quotes from the code is still so: the verdict's words, and the extensions."""

import ast
import re
from types import SimpleNamespace

import pytest
import torch

from support import ROOT
from trunktune.data.formats.data_format import Format
from trunktune.metrics.metric import Attempt


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def strings_in(*folders):
    for folder in folders:
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


def quoted_reasons():
    """Yield the quotations in each table's column "The verdict says"."""
    for table in re.findall(r"(?:^\|.*\n)+", page("not-promoted.md"), re.MULTILINE):
        header, _, *rows = (line.split("|") for line in table.splitlines())
        column = header.index(" The verdict says ")
        for row in rows:
            yield from re.findall("`(.+?)`", row[column])


def test_a_user_can_look_up_the_words_that_a_verdict_prints():
    folders = ["evaluation", "contenders", "flow", "models", "data"]
    messages = "\n".join(strings_in("zenml_glue", *(f"trunktune/{name}" for name in folders)))
    quotations = list(quoted_reasons())
    assert quotations
    assert [text for text in quotations if text not in messages] == []


def test_the_extensions_in_the_architecture_work():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page("architecture.md"), re.DOTALL):
        exec(example, names)

    attempts = [Attempt("yes", ["maybe"]), Attempt("certainly", ["yes"])]
    assert names["Brevity"]().score(attempts) == 0.5
    assert isinstance(names["Cards"](), Format)
    logprobs = SimpleNamespace(of_tokens=torch.tensor([0.5]).log())
    (loss,) = names["Focal"].loss.sums(None, logprobs, [])
    assert loss.item() == pytest.approx(0.25 * 0.693147)
