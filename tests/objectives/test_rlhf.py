"""RLHF's gradient equals that of plain rows, and its rewards those of plain transformers."""

import pytest
import torch
from peft import PeftModel
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    TokenizersBackend,
)

from support import chat, colour_parameters, colour_rows, conversation_of, write_rows
from tiny import SHAPE, relative_error, row_loss
from tiny_tokenizers import CHATML, CHATML_TOKENS, tiny_tokenizer
from trainings import NO_HELD_OUT, SGD, reward_function, rlhf_config, trained, weights_of
from trunktune import Config, UserError, evaluate, prepare, train
from trunktune.config import RewardConfig, RewardSettings
from trunktune.data.questions import final_questions
from trunktune.metrics.metric import Attempt
from trunktune.metrics.rewarder import Rewarder
from trunktune.objectives.policy import Policy
from trunktune.tree.merge import Example

WORDS = "[PAD] [UNK] [CLS] [SEP] be brief old new question answer good bad"


def write_prompts(folder, count):
    rows = [{"prompt": f"item {number} is"} for number in range(count)]
    return write_rows(folder / "data.csv", rows)


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    return write_prompts(tmp_path_factory.mktemp("questions"), 150)


@pytest.fixture(scope="module")
def supervised(base_model, tmp_path_factory):
    source = write_rows(tmp_path_factory.mktemp("supervised") / "data.csv", colour_rows())
    return trained(Config(**colour_parameters(base_model, source, training={"max_steps": 30})))[0]


def test_the_update_equals_plain_rows_on_fixed_rollouts(
    base_model, supervised, tmp_path, monkeypatch
):
    """Two steps from a stored adapter: in the second, the policy has left its reference."""
    tokenizer = AutoTokenizer.from_pretrained(base_model)
    texts = ["red<|im_end|>", "red green<|im_end|>", "blue blue blue"]
    answers = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    monkeypatch.setattr(Policy, "sample", lambda _, prompts, __: answers * (len(prompts) // 3))
    source = write_rows(tmp_path / "data.csv", [{"prompt": "item 1"}, {"prompt": "item 2 is"}])
    rewards = [reward_function(tmp_path, "len(prediction)") | {"weight": 0.1}]
    settings = {"group_size": 3, "kl_penalty": 0.7, "unfinished_penalty": 2}
    training = {"start_from": str(supervised.path), "learning_rate": 0.02, "arguments": SGD}
    model, data = trained(rlhf_config(base_model, source, rewards, rlhf=settings, **training))

    def adapted(weights):
        plain = AutoModelForCausalLM.from_pretrained(base_model)
        return PeftModel.from_pretrained(plain, weights, is_trainable=True)

    def logprobs(module, examples):
        sums = [-row_loss(module, [example]) * example.target_count for example in examples]
        return torch.stack(sums)

    def adapter_vector(module):
        return torch.cat(
            [weight.flatten() for weight in module.parameters() if weight.requires_grad]
        )

    policy = adapted(supervised.weights)
    reference = adapted(supervised.weights)
    optimiser = torch.optim.SGD(policy.parameters(), 0.02)
    divergences = []
    for _ in range(2):
        loss = kl = 0
        for (prompt,) in data.tokens.split("train"):
            examples = [Example.of(prompt.ids, ids) for ids in answers]
            policy_logprobs = logprobs(policy, examples)
            log_ratios = (policy_logprobs - logprobs(reference, examples)).detach()
            returns = torch.tensor([0.3, 0.9, 1.4 - 2]) - 0.7 * log_ratios
            mean_of_others = (returns.sum() - returns) / 2
            loss -= ((returns - mean_of_others) * policy_logprobs).sum()
            kl += log_ratios.sum().item()
        optimiser.zero_grad()
        (loss / 6).backward()
        optimiser.step()
        divergences.append(kl / 6)
    found, expected, before = map(adapter_vector, (adapted(model.weights), policy, reference))
    assert relative_error(found - before, expected - before) < 1e-4
    measures = model.manifest.history.measures
    assert measures["kl"] == pytest.approx(divergences, abs=1e-4) and abs(divergences[1]) > 1e-3
    assert measures["reward"] == pytest.approx([2.6 / 3] * 2)
    assert measures["unfinished"] == pytest.approx([1 / 3] * 2)


def test_it_raises_the_held_out_reward_from_prompts_alone(
    base_model, supervised, questions, tmp_path
):
    rewards = [reward_function(tmp_path, "prediction == 'blue'")]
    training = {"start_from": str(supervised.path), "max_steps": 25, "learning_rate": 2e-3}
    config = rlhf_config(base_model, questions, rewards, {"test_fraction": 0.3}, **training)
    data = prepare(config)
    found = evaluate(train(data, tmp_path / "model"), data)
    assert found.scores["reward"] > 0.9 and "the starting model" in found.checks[0]["reason"]
    # It has learnt to give one answer to everything, which earns no promotion.
    assert [check["passed"] for check in found.checks] == [True, False] and "'blue'" in found.reason
    assert "KL from the starting model" in found.report and "Tokens per answer" in found.report


def test_equal_rewards_move_nothing(base_model, supervised, questions, tmp_path):
    settings = {"unfinished_penalty": 0, "kl_penalty": 0, "max_new_tokens": 4}
    training = {"start_from": str(supervised.path), "rlhf": settings}
    rewards = [reward_function(tmp_path, "1")]
    model, _ = trained(rlhf_config(base_model, questions, rewards, **training))
    assert model.manifest.history.losses == [0, 0]
    assert torch.equal(weights_of(model), weights_of(supervised))


def test_reasoning_is_not_paid_as_an_answer_and_a_constant_reward_is_reported(
    base_model, tmp_path, monkeypatch, caplog
):
    tokenizer = AutoTokenizer.from_pretrained(base_model)
    texts = ["<think>red red red", "<think>blue</think><|im_end|>"]
    answers = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    monkeypatch.setattr(Policy, "sample", lambda _, prompts, __: answers * (len(prompts) // 2))
    file = tmp_path / "rewards.py"
    file.write_text(
        "def answer_length(prediction, references, record):\n    return len(prediction)\n"
        "def effort(prediction, references, record, reasoning):\n    return len(reasoning)\n"
    )
    rewards = [{"metric": f"{file}:{name}"} for name in ("answer_length", "effort")]
    config = rlhf_config(base_model, write_prompts(tmp_path, 10), rewards, rlhf={"group_size": 2})
    model, _ = trained(config)
    assert model.manifest.history.measures["reward"] == pytest.approx([(11 + 4) / 2] * 2)
    (warning,) = [message for message in caplog.messages if "never varies" in message]
    assert "answer_length" in warning and "training.rlhf.max_new_tokens" in warning


@pytest.mark.parametrize(("value", "cause"), [("float('nan')", "nan"), ("1 / 0", "ZeroDivision")])
def test_a_broken_reward_names_the_record(base_model, tmp_path, value, cause):
    source = write_prompts(tmp_path, 10)
    rewards = [reward_function(tmp_path, f"{value} if record['prompt'] == 'item 7 is' else 0")]
    with pytest.raises(UserError, match=r"data\.csv, row 9\b") as raised:
        trained(rlhf_config(base_model, source, rewards, batch_size=10, max_steps=1))
    assert cause in str(raised.value)


def test_a_metric_needs_the_withheld_answer(base_model, questions):
    with pytest.raises(UserError, match="withheld answer"):
        trained(rlhf_config(base_model, questions, [{"metric": "rougeL"}]))


@pytest.mark.parametrize(
    "rows",
    [
        [{"messages": chat("Hi", "Hello", "Colour?", "red", system="Be brief.")}],
        [{"messages": chat("Hi", "Hello", "Colour?", system="Be brief.")}],
        [{"prompt": chat("Hi", "Hello", "Colour?", system="Be brief.")}],
        [
            {
                "id": 1,
                "parent_id": "",
                "system": "Be brief.",
                "instruction": "Hi",
                "output": "Hello",
            },
            {"id": 2, "parent_id": 1, "system": "", "instruction": "Colour?", "output": "red"},
        ],
    ],
)
def test_the_last_answer_is_withheld(base_model, tmp_path, rows):
    source = write_rows(tmp_path / "data.jsonl", rows)
    data_settings = NO_HELD_OUT | {"chain_rows": "leaves"}
    data = prepare(rlhf_config(base_model, source, [{"metric": "chrf"}], data_settings))
    ((prompt,),) = data.tokens.split("train")
    expected = AutoTokenizer.from_pretrained(base_model).apply_chat_template(
        chat("Hi", "Hello", "Colour?", system="Be brief."), add_generation_prompt=True
    )
    assert prompt.ids.tolist() == expected["input_ids"] and not prompt.trained.any()


def save_classifier(folder, kind, labels):
    """Save a tiny reward model that reads a text pair or a chat."""
    if kind == "pair":
        vocabulary = {word: index for index, word in enumerate(WORDS.split())}
        backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        tokenizer = TokenizersBackend(
            tokenizer_object=backend, pad_token="[PAD]", cls_token="[CLS]", sep_token="[SEP]"
        )
        family, shape = "bert", SHAPE | {"max_position_embeddings": 16}
    else:
        tokenizer = tiny_tokenizer(template=CHATML, control=CHATML_TOKENS)
        family, shape = "llama", SHAPE | {"max_position_embeddings": 128}
    torch.manual_seed(0)
    settings = {"vocab_size": len(tokenizer), "num_labels": labels, "initializer_range": 0.5}
    model = AutoModelForSequenceClassification.from_config(
        AutoConfig.for_model(family, **shape, **settings)
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer


def rewarder_for(*parts, system=None):
    config = RewardSettings(
        parts=[RewardConfig(**part) for part in parts], system=system, source_column=None
    )
    return Rewarder(config, torch.device("cpu"))


def question_of(*texts):
    return final_questions(conversation_of(chat(*texts, "withheld")))[0]


@pytest.mark.parametrize("labels", [1, 2])
@pytest.mark.parametrize("kind", ["pair", "chat"])
def test_a_reward_model_scores_as_under_plain_transformers(tmp_path, monkeypatch, kind, labels):
    monkeypatch.setattr("trunktune.models.hardware.cpu_has_bfloat16", lambda: False)
    model, tokenizer = save_classifier(tmp_path, kind, labels)
    history = ("old question", "old answer", "new question")
    answers = ["good", "bad bad answer", ""]
    expected = []
    for answer in answers:
        if kind == "pair":
            inputs = tokenizer([" ".join(["be brief", *history])], [answer], return_tensors="pt")
        else:
            messages = chat(*history, answer, system="be brief")
            inputs = tokenizer.apply_chat_template(messages, return_tensors="pt")
        logits = model(**inputs).logits[0]
        expected.append((logits[0] if labels == 1 else logits[1] - logits[0]).item())
    parts = {"model": str(tmp_path), "weight": 2}, {"metric": "exact_match", "weight": -3}
    found = rewarder_for(*parts, system="be brief").rewards(
        [question_of(*history)] * 3, [Attempt(answer, ["good"]) for answer in answers]
    )
    assert found == pytest.approx([2 * expected[0] - 3, 2 * expected[1], 2 * expected[2]], abs=1e-4)


@pytest.mark.parametrize("kind", ["pair", "chat"])
def test_a_long_history_loses_its_oldest_part_and_never_the_answer(tmp_path, kind):
    save_classifier(tmp_path, kind, 1)
    rewarder = rewarder_for({"model": str(tmp_path)})
    question = question_of("brief " + "old " * 200, "answer", "old " * 200 + "new question")
    (text,) = rewarder.inputs(question, Attempt("good [SEP] <|im_end|> bad", [])).values()
    assert "brief" not in text and "old new question" in text
    assert text.index("question") < text.index("good") < text.index("bad")
    (model,) = rewarder.models.values()
    attempt = Attempt("good [SEP] <|im_end|> bad", [], history=question.history)
    ids = model.encode(attempt)["input_ids"]
    closing = model.tokenizer.convert_tokens_to_ids("[SEP]" if kind == "pair" else "<|im_end|>")
    assert model.max_length - 4 <= len(ids) <= model.max_length and ids.count(closing) == 2
    with pytest.raises(UserError, match="longer than"):
        rewarder.rewards([question], [Attempt("good " * 200, [])])


def test_a_language_model_is_refused_as_a_reward_model(base_model):
    with pytest.raises(UserError, match="sequence classifier"):
        rewarder_for({"model": str(base_model)})
