"""A tuned model as it is stored: everything needed to prompt it as it was trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trunktune.artifacts import Artifact, Stored
from trunktune.config import BaseModelConfig, Device, Precision, TrainingConfig
from trunktune.data.boilerplate import PromptBoilerplate
from trunktune.data.leakage import PromptHashRule, TrainedPrompts, read_hashes
from trunktune.errors import UserError
from trunktune.models.adapter_kinds import adapter_settings
from trunktune.models.calibration import Calibration
from trunktune.models.fingerprint import Fingerprint, model_damage
from trunktune.models.novelty import FAMILIAR_FILE, FamiliarRegion
from trunktune.models.tensor_files import is_intact
from trunktune.prompts.prompt_format import PromptFormat, StoredFormat
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN_PROMPTS_FILE
from trunktune.runtime.local_files import hash_files


def is_adapter(weights: Path) -> bool:
    return (weights / "adapter_config.json").exists()


def weights_digest(weights: Path) -> str:
    return hash_files(weights, "*.safetensors")


def adapter_damage(adapter: Path) -> str | None:
    """Describe what is wrong with an adapter's files, if anything is."""
    try:
        adapter_settings(adapter)
    except (OSError, ValueError):
        return "its adapter_config.json is missing or damaged"
    file = adapter / "adapter_model.safetensors"
    return None if is_intact(file) else f"its {file.name} is missing or truncated"


def with_weights(base: BaseModelConfig, whole_model: Path) -> BaseModelConfig:
    """Return the same settings for the model in another folder."""
    return base.model_copy(update={"id": str(whole_model), "revision": None})


@dataclass(frozen=True)
class ModelSpec:
    """What to load, and how to prompt it. Without `weights`, it is the base model."""

    base: BaseModelConfig
    format: PromptFormat
    weights: Path | None = None
    calibration: Calibration | None = None
    familiar: FamiliarRegion | None = None


class StoredBase(Stored):
    """The keys of `base_model` that do not depend on the hardware."""

    id: str
    revision: str | None
    trust_remote_code: bool
    quantization: Literal["4bit", "8bit"] | None

    def on(self, precision: Precision, device: Device) -> BaseModelConfig:
        """Return the same base model on the given hardware."""
        return BaseModelConfig(**dict(self), precision=precision, device=device)


class History(Stored):
    """The course of a training. `measures` has the objective's curves other than the loss."""

    losses: list[float]
    step_seconds: list[float]
    examples: int
    """The number of records in all steps together, so a record counts once for each epoch."""
    measures: dict[str, list[float]]
    watched: str
    validation: list[tuple[int, float]]
    """Each validation has its step, and its value of the measure that `watched` names."""
    kept_step: int
    processes: int
    precision: Precision
    resumed_from_step: int
    learning_rate: float | None = None
    """The peak of the schedule, which a config may leave to us. Earlier releases stored none."""

    def describe_records(self, records: int | None) -> str:
        """Say how many of the training split's `records` were met, however often each was."""
        if records is None:
            return f"{self.examples:,} records, counting each once for each epoch"
        if self.examples < records:
            return f"{self.examples:,} of the {records:,} records"
        return f"{records:,} records"


class ForeignManifest(Stored):
    """The few fields that even an adapter from another program has."""

    ancestors: list[str]
    base_fingerprint: Fingerprint | None = None
    prompt_rules: list[PromptHashRule] = []


class ModelManifest(StoredFormat):
    """`base_fingerprint` identifies an adapter's local base. A Hub base has a commit instead.

    A field travels with an export, which may be published, unless `exported.py` names it private.
    """

    base_model: StoredBase
    training: TrainingConfig
    weights_digest: str
    base_fingerprint: Fingerprint | None = None
    ancestors: list[str]
    start_digest: str | None = None
    """The `weights_digest` of the model that training started from. Release 9120280 stored none."""
    history: History
    columns: dict[str, str] = {}
    """The `data.columns` that it was trained with. Release 9120280 did not store them."""
    frame: PromptBoilerplate | None = None
    longest_answer: int
    """The number of tokens in the longest training answer, or 0 if that is unknown."""
    max_new_tokens: int = 0
    """The config's `evaluation.max_new_tokens` if that raises the model's limit, or else 0."""
    records: int | None = None
    omissions: list[str] = []
    calibration: Calibration | None = None
    prompt_rules: list[PromptHashRule]
    """The rules by which this model and its ancestors hashed the prompts in `seen.txt`."""
    export_location: str | None = None
    """The folder or URL of the export that this model was opened from."""

    @property
    def task_system_text(self) -> str | None:
        """The system text that all records of a table, or with labels or a schema, shared."""
        return self.frame.system if self.frame and (self.patterns.input or self.form) else None


class TunedModel(Artifact[ModelManifest]):
    """`weights/` holds an adapter or a whole model, `tokenizer/` the tokenizer and its template.

    An adapter that was trained on top of a whole stored model has that model in `base/`.
    """

    MANIFEST_TYPE = ModelManifest

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    @property
    def tokenizer_folder(self) -> Path:
        return self.path / "tokenizer"

    @property
    def bundled_base(self) -> Path | None:
        folder = self.path / "base"
        return folder if folder.is_dir() else None

    @property
    def is_foreign(self) -> bool:
        """Whether another program trained it. It can then be continued, but has no `manifest`."""
        return "history" not in self._document

    @property
    def weights_digest(self) -> str:
        return weights_digest(self.weights) if self.is_foreign else self.manifest.weights_digest

    @property
    def ancestors(self) -> list[str]:
        return ForeignManifest.model_validate(self._document).ancestors

    @property
    def base_fingerprint(self) -> Fingerprint | None:
        return ForeignManifest.model_validate(self._document).base_fingerprint

    @property
    def prompt_rules(self) -> list[PromptHashRule]:
        return ForeignManifest.model_validate(self._document).prompt_rules

    @property
    def format(self) -> PromptFormat:
        return self.manifest.format_with(ChatTokenizer(self.tokenizer_folder))

    def seen_prompts(self) -> set[str]:
        """Return the hashes of the prompts that it and its ancestors were trained on."""
        return read_hashes(self.path / SEEN_PROMPTS_FILE)

    def trained_prompts(self) -> TrainedPrompts:
        return TrainedPrompts(self.seen_prompts(), self.prompt_rules)

    def base(self, given: BaseModelConfig) -> BaseModelConfig:
        """Return the model that its adapter is loaded on, quantised if it was so in training."""
        if not self.is_foreign and not given.quantization:
            given = given.model_copy(update={"quantization": self.manifest.base_model.quantization})
        return with_weights(given, self.bundled_base) if self.bundled_base else given

    def spec(self, precision: Precision = "auto", device: Device = "auto") -> ModelSpec:
        """Return what to load for this model on the given hardware."""
        base = self.manifest.base_model.on(precision, device)
        calibration = self.manifest.calibration
        knows_novelty = calibration is not None and calibration.knows_novelty
        familiar = FamiliarRegion.open(self.path / FAMILIAR_FILE) if knows_novelty else None
        return ModelSpec(self.base(base), self.format, self.weights, calibration, familiar)

    def check_base(self, base_id: str | None = None) -> str | None:
        """Refuse a base that it was not trained on, or return a warning if that cannot be checked.

        `base_id` defaults to the base in the manifest. Files that were not touched are not hashed.
        """
        if self.bundled_base or not is_adapter(self.weights):
            return None
        fingerprint = self.base_fingerprint
        if self.is_foreign and not (fingerprint and base_id and Path(base_id).is_dir()):
            return None
        folder = Path(base_id or self.manifest.base_model.id)
        if not (fingerprint or folder.is_absolute() or folder.is_dir()):  # It is on the Hub.
            return None
        if problem := self._base_problem(folder):
            raise UserError(
                f"The base model in {folder} is not the one that this adapter was trained on: "
                f"{problem}. Put the original base model back in that folder, or train a new "
                "version and deploy it with `promote --version`."
            )
        if fingerprint:
            return None
        return (
            "This version was stored without a fingerprint of its base model, so it could not be "
            f"checked that {folder} still holds the weights that it was trained on."
        )

    def check_files(self) -> None:
        """Refuse weights that have changed since they were stored. This hashes all of them."""
        damage = self._damage()
        if damage and (export := self._document.get("export_location")):
            raise UserError(
                f"{export} is damaged, or was replaced after it was opened: {damage}. Open it "
                "again, or else copy or export it again."
            )
        if damage:
            raise UserError(
                f"The stored model in {self.path} is damaged: {damage}. Restore that folder from a "
                "copy, use another version, or train again with --no-cache."
            )

    def _damage(self) -> str | None:
        has_adapter = is_adapter(self.weights) or any(self.weights.glob("adapter_*"))
        damage = adapter_damage(self.weights) if has_adapter else model_damage(self.weights)
        if damage:
            return damage
        if not self.is_foreign and weights_digest(self.weights) != self.manifest.weights_digest:
            return "its weights are not those that were stored"
        damage = self._base_problem(self.bundled_base) if self.bundled_base else None
        return f"in base/, {damage}" if damage else None

    def _base_problem(self, folder: Path) -> str | None:
        fingerprint = self.base_fingerprint
        return fingerprint.difference(folder) if fingerprint else model_damage(folder)


@dataclass(frozen=True)
class DeployedModel:
    """A version that is in a stage. It has no `model` if it is unfinished or pruned."""

    version: str
    model: TunedModel | None
