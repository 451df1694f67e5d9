"""The wiring that training and evaluation have in common."""

from typing import Any

from steps.caching import files_fingerprint
from steps.preparation import generate_prompts, load_data
from trunktune.config import Config, PatternConfig
from trunktune.data.patterns import without_wording


def prompts_and_traits(config: Config, test_only: bool = False) -> tuple[Any, Any]:
    sources = [source.source for source in config.data.sources]
    patterns = config.prompt.part(PatternConfig)
    # What a URL or the Hub holds today is known only by reading it.
    is_local = all(source.is_local for source in config.data.sources)
    load = load_data if is_local else load_data.with_options(enable_cache=False)
    dataset, traits = load(
        config.data, without_wording(patterns), files_fingerprint(sources), test_only
    )
    return generate_prompts(dataset, patterns, config.data.chain_rows == "leaves"), traits


def metrics_fingerprint(config: Config) -> str:
    return files_fingerprint(name.rpartition(":")[0] for name in config.trial.evaluation.metrics)
