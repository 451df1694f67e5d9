"""Decide which layers get no adapter, and check that an adapter's settings fit the model.

peft is content if one entry of a list matches, and silently trains without the others. Each problem
found here is a sentence that begins with its key under `training.lora`.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from trunktune.errors import suggestion


def unmatched_targets(model: Any, settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield a problem for each entry that names nothing in the model, which has no adapter yet."""
    modules = [name for name, _ in model.named_modules(remove_duplicate=False)]
    for key in ("target_modules", "exclude_modules", "modules_to_save"):
        if isinstance(settings.get(key), list):
            for entry in settings[key]:
                if entry != "all-linear" and not _matches_any(entry, modules):
                    yield _no_match(key, entry, modules)
    excluded = settings.get("exclude_modules")
    if isinstance(excluded, str) and not any(re.fullmatch(excluded, name) for name in modules):
        yield _no_match("exclude_modules", excluded, modules)

    parameters = [name for name, _ in model.named_parameters(remove_duplicate=False)]
    for entry in settings.get("target_parameters") or []:
        if not _matches_any(entry, parameters):
            yield _no_match("target_parameters", entry, parameters)

    vocabulary_size = model.get_input_embeddings().weight.shape[0]
    indices = settings.get("trainable_token_indices") or []
    id_lists = indices.values() if isinstance(indices, dict) else [indices]
    for token_ids in id_lists:
        for token_id in token_ids:
            if not 0 <= token_id < vocabulary_size:
                yield (
                    f"trainable_token_indices: {token_id} is not one of the model's token ids, "
                    f"which run from 0 to {vocabulary_size - 1}."
                )


def unused_settings(layers: Mapping[str, nn.Module], settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield a problem for each entry that applies to none of the `layers` that got an adapter."""
    numbers = settings.get("layers_to_transform")
    if isinstance(numbers, int):
        numbers = [numbers]
    for number in numbers or []:
        if not any(f".{number}." in name for name in layers):
            yield f"layers_to_transform: no layer numbered {number} has a module to adapt."

    names = list(layers)
    for entry in settings.get("target_parameters") or []:
        parameter = entry.rpartition(".")[2]
        names += [f"{layer}.{parameter}" for layer in layers]
    for key in ("rank_pattern", "alpha_pattern"):
        for pattern in settings.get(key) or {}:
            if not any(re.fullmatch(rf"(.*\.)?({pattern})", name) for name in names):
                yield _no_match(key, pattern, names)


def excluded_modules(model: Any, settings: Mapping[str, Any]) -> str | list[str] | None:
    """Return peft's `exclude_modules`: the user's own, and the layers that suit no adapter."""
    patterns = [rf"{re.escape(name)}(\..*)?" for name in non_text_modules(model)]
    if settings["target_modules"] == "all-linear":
        patterns += map(re.escape, [*_bypassed_projections(model), *_routers(model)])
    configured = settings.get("exclude_modules")
    if not patterns:
        return configured
    if isinstance(configured, str):
        patterns.append(configured)
    elif configured:
        patterns += [rf"(.*\.)?{re.escape(entry)}" for entry in configured]
    return "|".join(patterns)


def _bypassed_projections(model: nn.Module) -> Iterator[str]:
    """Yield the layers whose weights Mamba's fused kernel reads directly, past any adapter."""
    for name, module in model.named_modules():
        is_mamba_mixer = all(hasattr(module, part) for part in ("in_proj", "A_log", "D"))
        if is_mamba_mixer:
            for child_name, child in module.named_children():
                if isinstance(child, nn.Linear) and child_name != "in_proj":
                    yield f"{name}.{child_name}"


def _routers(model: nn.Module) -> Iterator[str]:
    """Yield the linear layers that choose experts. Some return a tuple, on which peft fails."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and "router" in name.split("."):
            yield name


def non_text_modules(model: Any) -> dict[str, nn.Module]:
    """Return the parts of a multimodal model that text never reaches, such as a vision tower."""
    if model.config.get_text_config() is model.config:
        return {}
    text_parts = (model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings())

    def search(parent: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for name, child in parent.named_children():
            if not any(module in text_parts for module in child.modules()):
                yield prefix + name, child
            elif child not in text_parts:
                yield from search(child, f"{prefix}{name}.")

    return dict(search(model, ""))


def _matches_any(entry: str, names: list[str]) -> bool:
    return any(name == entry or name.endswith(f".{entry}") for name in names)


def _no_match(key: str, entry: str, names: list[str]) -> str:
    last_parts = {name.rpartition(".")[2] for name in names}
    short_names = {part for part in last_parts if part and not part.isdigit()}
    return f"{key}: '{entry}' matches nothing in the model. {suggestion(str(entry), short_names)}"
