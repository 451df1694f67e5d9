"""Estimate the time of each stage of a run, and its peak of memory."""

import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from trunktune.answers.calibration_questions import affordable_count, familiar_questions
from trunktune.answers.confidence import MAX_CALIBRATION_RECORDS
from trunktune.commands.plan.answer_timing import AnswerTimer
from trunktune.commands.plan.training_timing import time_training
from trunktune.config import Config
from trunktune.contenders.contender import Contender, Role
from trunktune.contenders.local_completer import LocalCompleter
from trunktune.contenders.local_model import LocalModel
from trunktune.contenders.prompted import with_instruction
from trunktune.data.questions import Item
from trunktune.errors import UserError
from trunktune.evaluation.evaluator import Evaluator
from trunktune.evaluation.items import load_items
from trunktune.export.gguf.support import gguf_notes
from trunktune.flow.cascade import check_validation_records
from trunktune.flow.derived import evaluation_settings
from trunktune.flow.jobs import Job, list_jobs
from trunktune.flow.prepare import Prepared, prepare
from trunktune.flow.run_job import JobInputs, validation_inputs
from trunktune.models.hardware import choose_device
from trunktune.models.memory_budget import explain_out_of_memory
from trunktune.models.placement import dtype_for, weight_bytes
from trunktune.models.stored import ModelSpec, TunedModel
from trunktune.runtime.limits import free_memory
from trunktune.training.training_checks import check_data_suits_settings
from trunktune.tree.decoding import TRACED_STEPS

SECONDS_PER_ZENML_STEP = 1.5
"""ZenML's overhead includes storing the step's artifacts."""


@dataclass
class Plan:
    """The fields, and the names of the stages, are the keys of `plan --json`."""

    steps: int
    peak_gb: float
    device: str
    stages: dict[str, float]
    """The seconds of each stage."""
    requests: dict[str, int]
    """The number of requests to each endpoint, whose time is not known."""
    notes: list[str]
    """Warnings about what the run's model will not be able to do."""

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())


@explain_out_of_memory()
def estimate_run(
    config: Config, start: TunedModel | None, deployed: Iterable[Contender], zenml_steps: int
) -> Plan:
    """Time a few real steps and answers, and scale them to the run. Suites are left out."""
    device = choose_device(config.base_model.device)
    started = time.perf_counter()
    _check_weights_fit(config, device)
    data = prepare(config, start=start)
    check_data_suits_settings(data.tokens, data.tokenizer, config.training)
    if config.serving.fallback:
        check_validation_records(data.tokens, data.config.base_model, start)
    stages = {"Preparing the data": time.perf_counter() - started}
    evaluator = Evaluator(data.prompts, evaluation_settings(config))
    jobs = [job for job in list_jobs(config, deployed) if not job.suite]
    items: dict[str, Sequence[Item]] = {"test": evaluator.items}
    if any(job.split == "validation" for job in jobs):
        inputs = validation_inputs(JobInputs(data.prompts, evaluator.settings))
        items["validation"] = inputs.evaluator.items
    unmeasured_bytes = 0
    if evaluator.items:
        evaluation_stages, unmeasured_bytes = _time_jobs(data, evaluator, jobs, items)
        stages |= evaluation_stages
    evaluation_bytes = _peak_bytes(device) + unmeasured_bytes
    steps, seconds = time_training(data)
    training_bytes = _models_in_memory(config, device) * _peak_bytes(device)
    stages["Training"] = seconds / _training_speedup(config, device)
    stages["The pipeline itself"] = SECONDS_PER_ZENML_STEP * zenml_steps
    peak_gb = max(evaluation_bytes, training_bytes) / 2**30
    requests = _count_requests(config, jobs, items)
    notes = gguf_notes(data.config.base_model, data.tokenizer, data.config.prompt.max_length)
    return Plan(steps, peak_gb, device.type, stages, requests, notes)


def _check_weights_fit(config: Config, device: torch.device) -> None:
    """Refuse before loading, because the system kills a process that runs out of memory."""
    if config.training.sharding:
        raise UserError("A plan is timed in one process, so it cannot try training.sharding.")
    base = config.base_model
    if config.training.lora is None:
        needed = 4 * weight_bytes(base, torch.float32)  # Gradients and AdamW's moments add three.
        remedy = "Keep training.lora"
    else:
        needed = weight_bytes(base, dtype_for(base))
        remedy = "Set base_model.quantization: 4bit"
    needed *= _models_in_memory(config, device)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_memory()
    if needed > 0.9 * free:
        raise UserError(
            f"The run will not fit: its weights take {needed / 2**30:.1f} GB in training, and "
            f"{free / 2**30:.1f} GB are free. {remedy}, set training.sharding: fsdp on several "
            "GPUs, or choose a smaller model."
        )


def _time_jobs(
    data: Prepared, evaluator: Evaluator, jobs: Sequence[Job], asked: Mapping[str, Sequence[Item]]
) -> tuple[dict[str, float], int]:
    """Return the seconds of each evaluation stage, and the bytes that the timing did not use."""
    base = LocalModel(ModelSpec(data.config.base_model, data.format))
    started = time.perf_counter()
    _ = base.network
    loading = time.perf_counter() - started
    timer = AnswerTimer(base, evaluator.items, evaluator.settings.max_new_tokens)
    needs_answers = any(metric.needs_answers for metric in evaluator.metrics)
    losses = sum(not (metric.needs_answers or metric.is_pairwise) for metric in evaluator.metrics)
    scoring = losses * timer.seconds_to_score()

    def job_seconds(lengths: np.ndarray, items: Sequence[Item], shots: int = 0) -> float:
        prompts = [base.prompter.prompt(item.first) for item in items]
        reading = shots * timer.seconds_to_score()  # Each shot is one more example to read.
        writing = timer.seconds_to_generate(lengths, prompts) if needs_answers else 0
        return loading + scoring + reading + writing

    def familiar_seconds() -> float:
        prompts = [base.prompter.prompt(question) for question in familiar_questions(data.tokens)]
        return timer.seconds_to_generate(np.minimum(timer.tuned_lengths, TRACED_STEPS), prompts)

    untrained = with_instruction(LocalCompleter(base, "the base model"), data.format)
    instructed = untrained.inner_items(evaluator.items)
    tuned_seconds = job_seconds(timer.tuned_lengths, evaluator.items)
    # The base model is listed first, although the rivals run before it.
    stages: dict[str, float] = defaultdict(float)
    stages["The base model's answers"] = job_seconds(timer.base_lengths, instructed)
    max_shots = 0
    for job in jobs:
        match job.contender.role:
            case Role.CANDIDATE if job.split == "validation":
                items = list(asked[job.split])
                stages["Choosing the threshold"] = job_seconds(timer.tuned_lengths, items)
            case Role.CANDIDATE:
                if base.answer_type.has_confidence:
                    items = load_items(data.prompts, "validation", MAX_CALIBRATION_RECORDS, 0)
                    count = affordable_count([item.first for item in items], base.answer_type)
                    if items:
                        stages["Calibrating"] = job_seconds(timer.tuned_lengths, items[:count])
                        stages["Calibrating"] += familiar_seconds()
                stages["The tuned model's answers"] = tuned_seconds
            case Role.CONSTANT:  # Its loss is the tuned model's, under shuffled questions.
                stages["The tuned model's answers"] += scoring
            case Role.DEPLOYED:
                stages["The versions in service"] += tuned_seconds
            case Role.RIVAL if rival := job.rival:
                name = f"The rival {rival.name}"
                if rival.loads_base_model:
                    shots = rival.config.shots or 0
                    max_shots = max(max_shots, shots)
                    stages[name] = job_seconds(timer.tuned_lengths, instructed, shots)
                elif rival.fitting_seconds_per_record:
                    records = data.prompts.manifest.records["train"]
                    stages[name] = rival.fitting_seconds_per_record * records
    return stages, timer.unmeasured_bytes(max_shots) if needs_answers else 0


def _count_requests(
    config: Config, jobs: Sequence[Job], asked: Mapping[str, Sequence[Item]]
) -> dict[str, int]:
    requests: dict[str, int] = {}
    for job in jobs:
        if job.rival and job.rival.config.endpoint:
            name = job.contender.name
            requests[name] = requests.get(name, 0) + len(asked[job.split])
    if config.evaluation.judge:  # It compares the candidate with each other one, in both orders.
        contenders = {job.contender for job in jobs}
        requests["judge"] = 2 * len(asked["test"]) * (len(contenders) - 1)
    return requests


def _models_in_memory(config: Config, device: torch.device) -> int:
    """Processes on a CPU each hold a model in the same memory, whereas each GPU has its own."""
    if device.type != "cpu":
        return 1
    return 2 if config.training.processes == "auto" else config.training.processes


def _training_speedup(config: Config, device: torch.device) -> int:
    """Only GPUs add speed, because processes on a CPU share its cores."""
    if device.type != "cuda":
        return 1
    processes = config.training.processes
    return torch.cuda.device_count() if processes == "auto" else processes


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
