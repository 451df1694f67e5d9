"""The wiring that training and evaluation have in common."""

from typing import Any

from steps.caching import files_fingerprint
from steps.preparation import generate_prompts, load_data
from trunktune.config import Config, PatternConfig, Rewarding
from trunktune.data.patterns import without_wording
from trunktune.models.identity import folder_stamp


def prompts_and_traits(config: Config, test_only: bool = False) -> tuple[Any, Any]:
    sources = [source.source for source in config.data.sources]
    patterns = config.prompt.part(PatternConfig)
    # What a URL or the Hub holds today is known only by reading it.
    is_local = all(source.is_local for source in config.data.sources)
    load = load_data if is_local else load_data.with_options(enable_cache=False)
    dataset, traits = load(
        config.data,
        without_wording(patterns),
        files_fingerprint(sources),
        test_only,
        needs_answers=not config.is_rlhf,
    )
    return generate_prompts(dataset, patterns, config.data.chain_rows == "leaves"), traits


def scorers_fingerprint(metrics: list[str], rewarding: Rewarding | None) -> str:
    """Of the user's own functions, and of reward models in local folders."""
    parts = rewarding.parts if rewarding else []
    names = [*metrics, *(part.metric for part in parts if part.metric)]
    folders = "".join(folder_stamp(part.model) for part in parts if part.model)
    return files_fingerprint(name.rpartition(":")[0] for name in names) + folders
