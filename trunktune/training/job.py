"""One training run: what it needs, and the stored model that it leaves."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from trunktune.config import BaseModelConfig, TrainingConfig
from trunktune.folders import digest, scratch_folder
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN, Tokens


class Job(BaseModel):
    """Plain data, so that it can be handed to other processes as JSON."""

    base_model: BaseModelConfig
    training: TrainingConfig
    seed: int
    tokens: Path
    tokenizer: Path
    output: Path


def finetune(
    tokens: Tokens,
    tokenizer: ChatTokenizer,
    base_model: BaseModelConfig,
    training: TrainingConfig,
    seed: int,
) -> TunedModel:
    from trunktune.training.launch import count_processes, launch
    from trunktune.training.worker import read_history, train

    job = Job(
        base_model=base_model,
        training=training,
        seed=seed,
        tokens=tokens.path,
        tokenizer=tokenizer.path,
        output=scratch_folder(),
    )
    if processes := count_processes(job):
        launch(job, processes)
    else:
        train(job)

    folder = scratch_folder()
    shutil.move(job.output / "weights", folder / "weights")
    shutil.copytree(tokenizer.path, folder / "tokenizer")
    seen = set((tokens.path / SEEN).read_text(encoding="ascii").split())
    (folder / SEEN).write_text("\n".join(sorted(seen)), encoding="ascii")
    return TunedModel.seal(
        folder,
        base_model=base_model.model_dump(exclude={"precision", "device"}),
        **{key: tokens.facts[key] for key in ("patterns", "encoding", "escapes")},
        training=training.model_dump(),
        weights_digest=digest(folder / "weights", "*.safetensors"),
        ancestors=[],
        history=read_history(job),
    )
