"""The manual agrees with the code."""

import re
import textwrap
from typing import get_args, get_origin

import pytest
import yaml

import trunktune
from cli.main import trunktune as command
from support import ROOT, merged
from trunktune import Config
from trunktune.config import Section, SourceConfig
from trunktune.flow.config_file import read_config
from trunktune.metrics import METRICS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LEAST_PARAMETERS = {"base_model": {"id": "some/model"}, "data": {"source": "data.csv"}}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def keys_of(section, prefix=""):
    for name, field in section.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]
        if name == "mix" or not inner:
            yield prefix + name, "required" if field.is_required() else field.default
        elif name == "endpoint":
            yield prefix + name, "required" if field.is_required() else field.default
            yield from keys_of(inner[0], "endpoint.")
        elif get_origin(field.annotation) is dict:
            as_for_data = set(SourceConfig.model_fields) - {"source"}
            named = keys_of(inner[0], f"{prefix}{name}.NAME.")
            yield from (
                entry for entry in named if entry[0].partition(".NAME.")[2] not in as_for_data
            )
        else:
            yield from keys_of(inner[0], f"{prefix}{name}.")


def test_every_config_key_is_listed_with_its_default():
    rows = re.findall(r"^\| `([\w.]+)` \| `?([^`|]+)`? \|", text_of("config.md"), re.MULTILINE)
    assert {key: yaml.safe_load(default) for key, default in rows} == dict(keys_of(Config))


def test_every_metric_and_public_name_is_described():
    assert all(f"`{name}`" in text_of("evaluation.md") for name in METRICS)
    assert all(f"`{name}" in text_of("python.md") for name in trunktune.__all__)
    assert all(getattr(trunktune, name) for name in trunktune.__all__)


def flags_of(found):
    return {flag for option in found.params for flag in option.opts if flag.startswith("--")}


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def test_every_command_has_a_section_with_its_flags_and_no_others():
    opening, *parts = re.split("^## (.*)", text_of("commands.md"), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    shared = {"--config", "--data", "--set"}
    assert shared <= flags_in(sections["Shared flags"])
    assert flags_of(command) - shared - flags_in(opening) == flags_in(sections["Training"]) - shared
    for name, subcommand in command.commands.items():
        assert f"[`{name}`](#{name})" in opening
        described = flags_in(sections[name])
        assert flags_of(subcommand) - shared <= described <= flags_of(subcommand), name


def shown_configs():
    """Yield each YAML block of the manual, except CI workflows."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in re.finditer(r"```yaml\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, block.start()) + 1
            if not re.search("^jobs:", block[1], re.MULTILINE):
                yield pytest.param(textwrap.dedent(block[1]), id=f"{name_of(page)}:{line}")


@pytest.mark.parametrize("text", list(shown_configs()))
def test_every_config_in_the_manual_loads(text, tmp_path):
    """A block with `model` and `parameters` must load as it is. Any other is a fragment."""
    from zenml_glue.run_options import check_run_options

    shown = yaml.safe_load(text)
    if not {"model", "parameters"} <= set(shown):
        sections = {key: shown.pop(key) for key in list(shown) if key in Config.model_fields}
        if "serving" in sections:  # A fallback needs answers that have a confidence.
            sections.setdefault("answers", {"type": "label"})
        completed = merged({"parameters": merged(LEAST_PARAMETERS, sections)}, shown)
        text = yaml.safe_dump(completed)
    (tmp_path / "shown.yaml").write_text(text, encoding="utf-8")
    check_run_options(read_config(tmp_path / "shown.yaml", required="none"))


def test_the_index_lists_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", text_of("README.md")))
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in PAGES[1:]}
    assert pages - linked == {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            words = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
            assert anchor in [text.replace(" ", "-") for text in words]
