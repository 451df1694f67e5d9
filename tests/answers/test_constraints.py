"""Decoding under labels and schemas, against plain transformers and jsonschema."""

import copy
import json
import math

import jsonschema
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chat_templates import TEMPLATES, prepared
from support import chat, conversation_of, encoder_for
from tiny import tiny_model
from tiny_tokenizers import CHATML, CHATML_TOKENS, FAMILIES, tiny_tokenizer
from trunktune.answers import answer_type_for
from trunktune.answers.json_key_order import reorder_schema
from trunktune.answers.json_schema_inference import SchemaBuilder
from trunktune.answers.json_text import SEPARATOR_STYLES, parse_json
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import Question
from trunktune.errors import UserError
from trunktune.prompts.prompter import Prompter
from trunktune.tree.decoding import Trace
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.probe import enable_trees

LABELS = ["card", "card lost", "card_lost_abroad", "1", "10", "1.5", "Привет", "退款", "<|im_end|>"]
SCHEMA = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["van", "bike"]},
        "stops": {
            "type": "array",
            "items": {"type": "integer", "minimum": 0, "maximum": 9},
            "maxItems": 3,
        },
        "note": {"type": ["string", "null"], "maxLength": 4},
    },
    "required": ["kind", "note"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module", params=FAMILIES)
def encoder(request):
    return encoder_for(tiny_tokenizer(request.param, CHATML, CHATML_TOKENS))[0]


def question(answer, text="Which?"):
    return Question(conversation_of(chat(text, answer)), 1)


def decoder_for(encoder, **form):
    return answer_type_for(AnswerForm(**form)).decoder(encoder)


def generate_constrained(family, encoder, decoder, limit, traces=None):
    """Return a plain copy of a random model, and a prompt, ids and reply for each of 12 answers."""
    plain = tiny_model(family, vocab_size=encoder.vocabulary.size + 5, initializer_range=0.5).eval()
    model = copy.deepcopy(plain)
    enable_trees(model)
    prompter = Prompter(encoder)
    prompts = [prompter.prompt(question("", f"{n} item {n * n}")) for n in range(12)]
    guides = decoder.guides(len(prompts))
    answers = generate(
        model, prompts, Decoding(encoder.stop_ids, limit), guides=guides, traces=traces
    )
    return plain, [
        (prompt, ids, decoder.reply(prompt, ids, guide))
        for prompt, ids, guide in zip(prompts, answers, guides, strict=True)
    ]


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_labels_and_confidence_are_those_of_plain_rows(encoder, family):
    examples = (Prompter(encoder).examples(question(label))[0] for label in LABELS)
    targets = [example.ids[example.trained].tolist() for example in examples]
    traces = [Trace() for _ in range(12)]
    decoder = decoder_for(encoder, labels=LABELS)
    plain, found = generate_constrained(family, encoder, decoder, 40, traces)
    for (prompt, answer, reply), trace in zip(found, traces, strict=True):

        def allowed(_, ids, prompt=prompt):
            written = ids[len(prompt) :].tolist()
            return [target[len(written)] for target in targets if target[: len(written)] == written]

        ids = torch.tensor(prompt.tolist())[None]
        expected = plain.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=40,
            eos_token_id=encoder.stop_ids,
            prefix_allowed_tokens_fn=allowed,
            output_scores=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        assert answer == expected.sequences[0, len(prompt) :].tolist()
        assert reply.text == LABELS[targets.index(answer)]
        shares = [scores.softmax(-1).max().item() for scores in expected.scores]
        assert math.exp(reply.logprob) == pytest.approx(math.prod(shares), rel=1e-3)
        summed = sum(expected.logits[: trace.steps])[0].numpy()
        stride = max(len(summed) // 512, 1)
        assert trace.total == pytest.approx(summed[stride // 2 :: stride][:512], abs=2e-3)


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_a_random_model_writes_valid_json_with_the_trained_spacing(encoder, family):
    decoder = decoder_for(encoder, json_schema=SCHEMA, separators=(",", ": "))
    _, found = generate_constrained(family, encoder, decoder, 120)
    for _, answer, reply in found:
        value = json.loads(reply.text)
        jsonschema.validate(value, SCHEMA)
        assert reply.ending == "stop" and answer[-1] in encoder.stop_ids
        bare = json.dumps(value | {"note": None}, separators=(",", ": "))
        assert reply.text.startswith(bare.removesuffix("null}"))


def test_a_truncated_answer_is_not_finished(encoder):
    _, found = generate_constrained("llama", encoder, decoder_for(encoder, json_schema=SCHEMA), 3)
    assert {reply.ending for _, _, reply in found} == {"token_limit"}


def test_a_json_answers_logprob_is_that_of_plain_rows(encoder):
    decoder = decoder_for(encoder, json_schema=SCHEMA)
    plain, found = generate_constrained("llama", encoder, decoder, 120)
    for prompt, answer, reply in found[:3]:
        logits = plain(torch.tensor([[*prompt.tolist(), *answer]])).logits[0, len(prompt) - 1 :]
        (guide,) = decoder.guides(1)
        expected = 0.0
        for token, scores in zip(answer, logits.detach(), strict=False):
            mask = np.zeros(len(scores), bool)
            guide.allow(mask)
            expected += float(scores[token] - scores[mask].logsumexp(0))
            if guide.follow(token, 0):
                break
        assert reply.logprob == pytest.approx(expected, abs=1e-3)
        assert list(reply.field_logprobs) == ["kind", "stops", "note"]
        assert all(reply.logprob <= part <= 0 for part in reply.field_logprobs.values())


def set_of(*values, **rules):
    return {"type": "array", "items": {"enum": list(values)}, "uniqueItems": True, **rules}


SET_ITEMS = ["a", "ab", 'a", "', "[退]", 1, 10, None]


def test_a_random_model_repeats_no_item_of_a_set(encoder):
    fields = {
        "all": set_of(*SET_ITEMS, minItems=len(SET_ITEMS)),
        "some": {"type": "array", "items": set_of(1, 10, 11, maxItems=2), "maxItems": 2},
        "list": {"type": "array", "items": {"const": "a"}, "minItems": 2, "maxItems": 2},
    }
    schema = SCHEMA | {"properties": fields, "required": list(fields)}
    _, found = generate_constrained("llama", encoder, decoder_for(encoder, json_schema=schema), 200)
    for _, _, reply in found:
        jsonschema.validate(json.loads(reply.text), schema)


@given(st.lists(st.lists(st.sampled_from(SET_ITEMS), max_size=4), max_size=2))
def test_decoding_allows_exactly_the_lists_without_a_repeat(encoder, lists):
    schema = {"additionalProperties": {"type": "array", "items": set_of(*SET_ITEMS)}}
    value = {'"]:': lists}
    decoder = decoder_for(encoder, json_schema=schema, separators=(",", ":"))
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    is_valid = jsonschema.Draft202012Validator(schema).is_valid(value)
    assert decoder.can_write(question(text)) == is_valid


def test_init_takes_only_a_list_without_repeats_for_a_possible_set():
    seen = SchemaBuilder()
    for _ in range(20):
        seen.add({"tags": ["dry", "cold"], "route": ["hub", "port", "hub"], "one": ["dry"]}, "")
    assert list(seen.possible_sets()) == ["tags"]


_TEXTS = st.text(st.sampled_from('ab "\\/\n\t\x01\x7féЖ退😀{}:,<|>'), max_size=6)
_KEYS = _TEXTS.filter(lambda key: "\x7f" not in key)  # llguidance escapes it in values alone.
_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-999, 10**12)
    | st.floats(allow_nan=False, allow_infinity=False)
    | _TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(st.sampled_from("abcd"), _VALUES), min_size=1, max_size=4),
    st.sampled_from(SEPARATOR_STYLES),
)
def test_the_constraint_accepts_the_tokens_of_every_trained_answer(encoder, values, separators):
    texts = [json.dumps(value, indent=1) for value in values]
    seen = SchemaBuilder()
    for text in texts:
        seen.add(parse_json(text), "")
    schema = seen.schema()
    reorder_schema(schema, values)
    answer_type = answer_type_for(AnswerForm(json_schema=schema, separators=separators))
    decoder = answer_type.decoder(encoder)
    for text, value in zip(texts, values, strict=True):
        jsonschema.validate(value, schema)
        assert json.loads(answer_type.normalize(text)) == value
        assert decoder.can_write(question(answer_type.normalize(text)))
    has_only_empty_objects = not any(values)
    assert decoder.can_write(question(answer_type.normalize('{"e": 1}'))) == has_only_empty_objects


@pytest.mark.parametrize("path", TEMPLATES[::6], ids=lambda path: path.stem)
def test_what_a_template_writes_around_an_answer_is_allowed(path):
    encoder, _ = prepared(path, "sentencepiece")
    decoder = decoder_for(encoder, json_schema=SCHEMA)
    assert decoder.can_write(question('{"kind": "van", "note": null}'))
    assert not decoder.can_write(question('{"kind":  "van", "note": null}'))
    (guide,) = decoder_for(encoder, labels=LABELS).guides(1)
    (example,) = Prompter(encoder).examples(question("10"))
    for token in example.ids[example.trained].tolist():
        mask = np.zeros(encoder.vocabulary.size, bool)
        guide.allow(mask)
        assert mask[token]
        guide.follow(token, 0)
        if guide.node.label:
            break
    assert guide.node.label == "10"


def test_a_schema_that_decoding_cannot_enforce_is_refused(encoder):
    with pytest.raises(UserError, match="uniqueItems"):
        decoder_for(encoder, json_schema={"type": "array", "uniqueItems": True})
