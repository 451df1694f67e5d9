"""From tokens to a stored model."""

import json
import shutil
from pathlib import Path

from trunktune.answers import answer_type_for
from trunktune.config import BaseModelConfig, ModelSource, RewardSettings, TrainingConfig
from trunktune.data.leakage import PromptHashRule, TrainedPrompts, read_hashes, write_hashes
from trunktune.errors import UserError
from trunktune.flow.calibrate import calibrate
from trunktune.models.fingerprint import Fingerprint, fingerprint_of, model_damage
from trunktune.models.start_from import exported_trained_prompts
from trunktune.models.stored import (
    History,
    ModelManifest,
    StoredBase,
    TunedModel,
    is_adapter,
    weights_digest,
    with_weights,
)
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN_PROMPTS_FILE, Tokens
from trunktune.runtime.local_files import report_full_disk, scratch_folder
from trunktune.training.checkpoints import Watcher
from trunktune.training.launch import count_processes, launch
from trunktune.training.sharding import check_machine
from trunktune.training.training_checks import check_data_suits_settings, check_tokens_fit_model
from trunktune.training.training_job import HISTORY_FILE, TrainingJob
from trunktune.training.worker import train


def finetune(
    tokens: Tokens,
    tokenizer: ChatTokenizer,
    base_model: BaseModelConfig,
    training: TrainingConfig,
    seed: int,
    rewards: RewardSettings | None = None,
    start: TunedModel | None = None,
    watcher: Watcher | None = None,
    max_new_tokens: int = 0,
) -> TunedModel:
    """Train, store the weights with all that it takes to prompt them, and calibrate."""
    job = training_job(tokens, tokenizer, base_model, training, seed, rewards, start)
    check_tokens_fit_model(tokens, tokenizer, training.objective)
    check_data_suits_settings(tokens, tokenizer, training)
    check_machine(job.base_model, training)
    if start:
        start.check_files()
        start.check_base(base_model.id)
    # It is taken first, so that a base which is replaced during the training does not pass.
    fingerprint = _base_fingerprint(job.base_model) if training.lora else None
    trained = prompts_trained_on(tokens, base_model, start)
    _run(job, watcher or Watcher())
    model = _store(job, base_model, start, fingerprint, trained, max_new_tokens)
    if answer_type_for(tokens.manifest.form).has_confidence:
        return calibrate(model, tokens, base_model)
    return model


def prompts_trained_on(
    tokens: Tokens, base_model: ModelSource, start: TunedModel | None
) -> TrainedPrompts:
    """Return the prompts that a model will have met after this training, its ancestors' too."""
    data = tokens.manifest
    rule = PromptHashRule.current(data.patterns.input, data.identity, data.redact)
    trained = TrainedPrompts(read_hashes(tokens.path / SEEN_PROMPTS_FILE), [rule])
    trained |= exported_trained_prompts(base_model.id, base_model.revision)
    return trained | start.trained_prompts() if start else trained


def training_job(
    tokens: Tokens,
    tokenizer: ChatTokenizer,
    base_model: BaseModelConfig,
    training: TrainingConfig,
    seed: int,
    rewards: RewardSettings | None,
    start: TunedModel | None,
) -> TrainingJob:
    adapter = None
    if start and is_adapter(start.weights):
        base_model = start.base(base_model)
        adapter = start.weights
    elif start:
        base_model = with_weights(base_model, start.weights)
    return TrainingJob(
        base_model=base_model,
        adapter=adapter,
        training=training,
        rewards=rewards,
        seed=seed,
        tokens=tokens.path,
        tokenizer=tokenizer.path,
        checkpoint=None,
        output=scratch_folder(),
    )


def _base_fingerprint(base_model: BaseModelConfig) -> Fingerprint | None:
    folder = Path(base_model.id)
    if not folder.is_dir():
        return None
    if damage := model_damage(folder):
        raise UserError(f"base_model.id: {folder} must hold whole safetensors weights: {damage}.")
    return fingerprint_of(folder)


def _run(job: TrainingJob, watcher: Watcher) -> None:
    job.checkpoint = watcher.fetch_checkpoint(scratch_folder())
    with report_full_disk(job.output):
        if processes := count_processes(job.base_model, job.training):
            launch(job, processes, lambda: watcher.poll(job.output))
        else:
            train(job, lambda: watcher.poll(job.output))


def _store(
    job: TrainingJob,
    base_model: BaseModelConfig,
    start: TunedModel | None,
    fingerprint: Fingerprint | None,
    trained: TrainedPrompts,
    max_new_tokens: int,
) -> TunedModel:
    folder = scratch_folder()
    shutil.move(job.output / "weights", folder / "weights")
    shutil.copytree(job.tokenizer, folder / "tokenizer")
    if job.training.lora and job.base_model.id != base_model.id:
        # The adapter sits on a fully trained starting model, which exists nowhere else.
        shutil.copytree(job.base_model.id, folder / "base")
    data = Tokens(job.tokens).manifest
    write_hashes(folder / SEEN_PROMPTS_FILE, trained.hashes)
    manifest = ModelManifest(
        patterns=data.patterns,
        encoding=data.encoding,
        escapes=data.escapes,
        form=data.form,
        redact=data.redact,
        columns=data.columns,
        frame=data.frame,
        longest_answer=data.longest_answer or 0,
        max_new_tokens=max_new_tokens,
        records=data.splits["train"].records,
        omissions=list(data.omissions()),
        prompt_rules=list(trained.rules),
        base_model=StoredBase(**base_model.model_dump(exclude={"precision", "device"})),
        base_fingerprint=fingerprint,
        ancestors=[str(job.training.start_from), *start.ancestors] if start else [],
        start_digest=start.weights_digest if start else None,
        training=job.training,
        weights_digest=weights_digest(folder / "weights"),
        history=History(**json.loads((job.output / HISTORY_FILE).read_bytes())),
    )
    return TunedModel.seal(folder, manifest)
