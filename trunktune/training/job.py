"""One training run: what it needs, and the stored model that it leaves."""

import json
import shutil
from pathlib import Path

from pydantic import BaseModel

from trunktune.config import BaseModelConfig, Rewarding, TrainingConfig
from trunktune.folders import digest, scratch_folder, telling_of_a_full_disk
from trunktune.models.stored import TunedModel, is_adapter, with_weights
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN, Tokens
from trunktune.training.checkpoints import Watcher

HISTORY = "history.json"


class Job(BaseModel):
    """Plain data, so that it can be handed to other processes as JSON."""

    base_model: BaseModelConfig
    adapter: Path | None
    training: TrainingConfig
    rewarding: Rewarding | None
    seed: int
    tokens: Path
    tokenizer: Path
    checkpoint: Path | None
    output: Path


def finetune(
    tokens: Tokens,
    tokenizer: ChatTokenizer,
    base_model: BaseModelConfig,
    training: TrainingConfig,
    seed: int,
    rewarding: Rewarding | None = None,
    start: TunedModel | None = None,
    watcher: Watcher | None = None,
) -> TunedModel:
    from trunktune.training.launch import count_processes, launch
    from trunktune.training.worker import train

    watcher = watcher or Watcher()
    base, adapter = base_model, None
    if start and is_adapter(start.weights):
        base, adapter = start.base(base_model), start.weights
    elif start:
        base = with_weights(base_model, start.weights)
    job = Job(
        base_model=base,
        adapter=adapter,
        training=training,
        rewarding=rewarding,
        seed=seed,
        tokens=tokens.path,
        tokenizer=tokenizer.path,
        checkpoint=watcher.fetch(scratch_folder()),
        output=scratch_folder(),
    )
    with telling_of_a_full_disk(job.output):
        if processes := count_processes(job):
            launch(job, processes, lambda: watcher.poll(job.output))
        else:
            train(job, lambda: watcher.poll(job.output))

    folder = scratch_folder()
    shutil.move(job.output / "weights", folder / "weights")
    shutil.copytree(tokenizer.path, folder / "tokenizer")
    if training.lora and base.id != base_model.id:
        shutil.copytree(base.id, folder / "base")
    seen = set((tokens.path / SEEN).read_text(encoding="ascii").split())
    seen |= start.seen_prompts() if start else set()
    (folder / SEEN).write_text("\n".join(sorted(seen)), encoding="ascii")
    return TunedModel.seal(
        folder,
        base_model=base_model.model_dump(exclude={"precision", "device"}),
        **{key: tokens.facts[key] for key in ("patterns", "encoding", "escapes")},
        training=training.model_dump(),
        weights_digest=digest(folder / "weights", "*.safetensors"),
        ancestors=[training.start_from, *start.facts["ancestors"]] if start else [],
        history=json.loads((job.output / HISTORY).read_bytes()),
    )
