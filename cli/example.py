"""`example`: copy bundled data or a bundled config into the working directory."""

import re
from pathlib import Path

import click

from cli.options import ROOT
from cli.terminal import say
from trunktune.errors import UserError, suggestion

SAMPLES = ROOT / "samples"
CONFIGS = ROOT / "configs"
_PATH_TO_SAMPLE = re.compile(r"\.\./samples/(\S+)")


@click.command()
@click.argument("name", required=False)
def example(name: str | None) -> None:
    """Copy a bundled sample or config into this folder.

    A config comes with its sample. Without NAME, list them all.
    """
    configs = sorted(path.name for path in CONFIGS.glob("*.yaml"))
    samples = sorted({Path(file).parts[0] for file in _sample_files(".")})
    if name is None:
        say(f"Samples: {', '.join(samples)}")
        say(f"Configs: {', '.join(configs)}")
    elif name in samples:
        _write_files(_sample_files(name))
    elif name in configs:
        _write_files(_config_files(name))
    else:
        raise UserError(f"No example is named {name}. {suggestion(name, samples + configs)}")


def _sample_files(name: str) -> dict[str, str]:
    """Return the text of each data file of a sample, which may be a folder, by its path."""
    sample = SAMPLES / name
    paths = sorted(sample.rglob("*")) if sample.is_dir() else [sample]
    return {
        path.relative_to(SAMPLES).as_posix(): path.read_text(encoding="utf-8")
        for path in paths
        if path.suffix in (".csv", ".jsonl")
    }


def _config_files(name: str) -> dict[str, str]:
    """Return the text of a config that looks for its sample beside itself, and of that sample."""
    text = (CONFIGS / name).read_text(encoding="utf-8")
    files = {name: _PATH_TO_SAMPLE.sub(r"\1", text)}
    for sample in _PATH_TO_SAMPLE.findall(text):
        files |= _sample_files(sample)
    return files


def _write_files(files: dict[str, str]) -> None:
    """Write nothing if any file is in the way. An unchanged copy is not, as configs share data."""
    from trunktune.runtime.outputs import write_text_output

    for name, text in files.items():
        path = Path(name)
        if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
            raise UserError(
                f"{name} exists and differs from the example, so it is not replaced. "
                "Rename it, or work in another folder."
            )
    for name, text in files.items():
        if Path(name).exists():
            say(f"{name} is already here.")
        else:
            write_text_output(Path(name), text, inputs=(), overwrite=False)
            say(f"Wrote {name}.")
