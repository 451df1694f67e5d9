"""Save tiny base models to folders, train on them, and change their files."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from safetensors.torch import load_file, save_file

from families import FAMILIES
from support import colour_rows, write_rows
from tiny import tiny_model
from tiny_tokenizers import CHATML, CHATML_TOKENS, tiny_tokenizer
from trainings import short_run, trained

_CONTROL_TOKEN = re.compile(r"<\|[\w\"-]+\|?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]")


def save_base(folder, seed=0, knows_template=True, **settings):
    """Save a tiny base. Unless it `knows_template`, training must teach it the control tokens."""
    tokenizer = tiny_tokenizer(template=CHATML, control=CHATML_TOKENS)
    if knows_template:
        settings["eos_token_id"] = tokenizer.convert_tokens_to_ids(["<|im_end|>", "</s>"])
    settings.setdefault("vocab_size", len(tokenizer))
    tiny_model(seed=seed, **settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_multimodal(base, family="gemma3"):
    """Save a tiny model that has a vision tower beside its text part, under a plain template."""
    return save_base(base, family=family)


def save_family(folder, family, seed=0, tokenizer_family="byte_level", **settings):
    """Save a tiny model of one of `FAMILIES`, with a tokenizer and the family's template."""
    chat = FAMILIES[family]
    # TRL is looked up only here, because the GPU tests import this file and do without it.
    templates = Path(find_spec("trl").origin).parent / "chat_templates"
    template = (templates / f"{chat.template}.jinja").read_text(encoding="utf-8")
    control = sorted({*_CONTROL_TOKEN.findall(template), *chat.stops})
    tokenizer = tiny_tokenizer(tokenizer_family, template, control)
    stops = tokenizer.convert_tokens_to_ids([*chat.stops, "</s>"])
    settings = {"vocab_size": len(tokenizer), "eos_token_id": stops} | settings
    tiny_model(family, seed, **settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def run_on(base, base_model=None, **training):
    """Return the config of a few training steps, and write its data beside the base."""
    source = write_rows(base.parent / "data.csv", colour_rows(6))
    training = {"arguments": {}, "learning_rate": 0.01} | training
    return short_run(base, source, base_model, **training)


def tuned_on(base, base_model=None, **training):
    return trained(run_on(base, base_model, **training))


def change_tensors(file, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(change(tensors), file, metadata={"format": "pt"})


def change_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
