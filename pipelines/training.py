"""Prepare, train, evaluate, and promote on evidence."""

from zenml import pipeline
from zenml.enums import ExecutionMode

from pipelines.shared import metrics_fingerprint, prompts_and_traits
from steps.caching import files_fingerprint
from steps.evaluation import evaluate_base, evaluate_incumbent, evaluate_tuned
from steps.preparation import load_tokenizer, tokenize_prompts
from steps.promotion import compare, find_incumbent, promote
from steps.training import finetune
from trunktune.config import Config, EncodingConfig, ModelSource, TemplateConfig
from trunktune.models.identity import folder_stamp


@pipeline(name="training", execution_mode=ExecutionMode.FAIL_FAST)
def training_pipeline(config: Config) -> None:
    base_model, trial, rule, seed = config.base_model, config.trial, config.promotion, config.seed
    encoding, escapes = config.prompt.part(EncodingConfig), config.data.control_tokens == "escape"
    weights, metrics = folder_stamp(base_model.id), metrics_fingerprint(config)

    prompts, traits = prompts_and_traits(config)
    tokenizer = load_tokenizer(
        traits,
        base_model.part(ModelSource),
        config.prompt.part(TemplateConfig),
        weights + files_fingerprint([config.prompt.template]),
    )
    tokens = tokenize_prompts(
        prompts, tokenizer, encoding, escapes, config.training.batch_size, seed
    )
    # In this order, faults in the data show before weights load, and in a metric before training.
    base = evaluate_base(
        prompts, tokenizer, base_model, encoding, escapes, trial, weights + metrics, after=tokens
    )
    adapter = finetune(tokens, tokenizer, base_model, config.training, seed, weights, after=base)
    tuned = evaluate_tuned(adapter, prompts, trial, metrics)
    incumbent = find_incumbent(rule and rule.stage, after=tuned)
    incumbents = evaluate_incumbent(incumbent, prompts, adapter, tuned, trial, metrics)
    report = compare(adapter, base, tuned, incumbent, incumbents, rule, seed)
    promote(report, adapter, prompts, base, tuned, rule, trial)
