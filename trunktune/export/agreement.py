"""The results of an export's checks: whether it answers as the evaluated model did."""

import math
from dataclasses import dataclass

from trunktune.models.exported import CheckResult

# The most that a token's log-probability may differ. docs/results.md has the measurements.
DRIFT_LIMITS = {"float32": 0.01, "float16": 0.2, "bfloat16": 1.0, "4bit": 0.2, "8bit": 1.0}
MIN_SHARE_OF_SAME_SERVED_ANSWERS = 0.75


@dataclass(frozen=True)
class ServedAgreement:
    """How a GGUF file under llama-server compares with the evaluated model.

    `ties` counts the answers that diverged where two tokens were almost equally likely.
    `skipped` says why the check did not run, and `failure` why the server failed.
    `unenforced` names the rules of the schema that llama-server and Ollama cannot follow.
    `misread` counts the differing answers whose tokens were the evaluated model's all the same.
    `ollama_note` says what a user of Ollama must know.
    """

    prompts: int = 0
    same_prompts: int = 0
    same_answers: int = 0
    ties: int = 0
    unenforced: tuple[str, ...] = ()
    skipped: str = ""
    failure: str = ""
    misread: int = 0
    ollama_note: str = ""

    @property
    def result(self) -> CheckResult:
        if self.skipped:
            return "not run"
        enough_answers = MIN_SHARE_OF_SAME_SERVED_ANSWERS * self.prompts
        agrees = (
            self.same_prompts == self.prompts and self.same_answers + self.ties >= enough_answers
        )
        return "passed" if agrees and not self.failure else "failed"

    def sentence(self) -> str:
        """Describe the result for the terminal and the model card."""
        sentences = [self._describe_check(), self.ollama_note]
        if self.unenforced:
            sentences.append(
                "llama-server and Ollama cannot enforce these rules of the schema, so validate "
                f"their answers against schema.json: {', '.join(self.unenforced)}."
            )
        return " ".join(filter(None, sentences))

    def _describe_check(self) -> str:
        if self.skipped:
            return f"The check of the GGUF file itself was not run: {self.skipped}."
        if self.failure:
            return f"llama-server failed on the GGUF file: {self.failure}"
        counts = (
            f"The GGUF file was tried under llama-server on {self.prompts} prompts. It had the "
            f"evaluated model's prompt tokens on {self.same_prompts}, and its answer on "
            f"{self.same_answers}{_describe_ties(self.ties)}."
        )
        if self.same_prompts < self.prompts:
            return (
                f"{counts} Its prompts differ from those that it was trained on, so serve the "
                "Hugging Face folder instead."
            )
        if self.result == "failed" and self.misread:
            return (
                f"{counts} On {self.misread}, the model wrote the right tokens, but llama-server "
                "did not find the answer in them. Train with another prompt.template, or serve "
                "the Hugging Face folder."
            )
        if self.result == "failed":
            return f"{counts} Too many answers differ, so try a --quantize type with more bits."
        return counts


@dataclass(frozen=True)
class Agreement:
    """How an export, reloaded with plain transformers, compares with the evaluated model.

    `ties` counts the answers that diverged where two tokens were almost equally likely.
    `drift` is the largest difference in the log-probability of any token of the answers.
    `precision` is the coarsest precision involved, and sets the limit on `drift`.
    `prompts_given_as_ids` counts the prompts given as token ids, without the export's template.
    `served` is the result for the GGUF file, if the export has one.
    """

    prompts: int
    same_prompts: int
    same_answers: int
    ties: int
    drift: float
    precision: str = "float32"
    prompts_given_as_ids: int = 0
    served: ServedAgreement | None = None

    @property
    def drift_limit(self) -> float:
        return DRIFT_LIMITS[self.precision]

    @property
    def result(self) -> CheckResult:
        """The export passes only if each of its checks was run, and passed."""
        results = {self._weights_result, self.served.result if self.served else "passed"}
        if "failed" in results:
            return "failed"
        return "not run" if "not run" in results else "passed"

    @property
    def agrees(self) -> bool:
        return self.result == "passed"

    @property
    def failed(self) -> bool:
        return self.result == "failed"

    def sentence(self) -> str:
        """Describe the result for the terminal and the model card."""
        if self.served is None:
            return self._describe_weights()
        if self._weights_result == "passed":
            return self.served.sentence()
        return f"{self.served.sentence()} {self._describe_weights()}"

    @property
    def _weights_result(self) -> CheckResult:
        agrees = (
            self.same_prompts == self.prompts
            and self.same_answers + self.ties == self.prompts
            and self.drift <= self.drift_limit  # NaN fails this, with or without prompts.
        )
        if not agrees:
            return "failed"
        return "passed" if self.prompts else "not run"

    def _describe_weights(self) -> str:
        if self._weights_result == "not run":
            return (
                "The export's check was not run, because the data has no prompt that this model "
                "can answer. Try the export by hand."
            )
        if not math.isfinite(self.drift):
            return (
                "The export is broken: it or the evaluated model has NaN in its weights or "
                "outputs. Train again with a lower training.learning_rate, or with "
                "base_model.precision set to bfloat16 or float32."
            )
        measurements = self._describe_measurements()
        if self._weights_result == "passed":
            return measurements
        advice = "Serve it from `export --adapter-only`, or train in float32 without quantization."
        if self.same_prompts < self.prompts:
            advice = "Look at the prompt with `inspect`, and train with another prompt.template."
        return f"The export does not behave like the evaluated model. {measurements} {advice}"

    def _describe_measurements(self) -> str:
        id_count = self.prompts_given_as_ids
        as_ids = f" ({id_count} given as tokens, without the template)" if id_count else ""
        ties = _describe_ties(self.ties)
        relation = "within" if self.drift <= self.drift_limit else "over"
        return (
            f"The export was reloaded with plain transformers and tried on {self.prompts} prompts"
            f"{as_ids}: {self.same_prompts} had the evaluated model's prompt "
            f"tokens and {self.same_answers} had its answer{ties}. The log-probability of a token "
            f"differs by at most {self.drift:.1e}, {relation} the limit of {self.drift_limit:g} "
            f"for {self.precision}."
        )


def _describe_ties(count: int) -> str:
    return f"; {count} diverged at a near tie, within rounding" if count else ""
