"""Train a tiny model of each current family on the parcel task, under the family's own template."""

import json
import re
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from openai import OpenAI

import bases
import gguf_models
from chat_templates import TRL_TEMPLATES
from parcels import Depot, parcel_rows, tuned_predictions
from support import chat, merged
from trainings import LINEAGE
from trunktune.export.folder import export

# Each has the settings of `gguf_models.FAMILIES`, a template, and the token that ends its turns.
CHATS = {
    "Qwen3": ("qwen3", "<|im_end|>"),  # The model writes an empty block of reasoning.
    "Qwen3.5": ("qwen3_5_think", "<|im_end|>"),  # The prompt opens one.
    "Gemma 3": ("gemma3", "<end_of_turn>"),
    "Gemma 4": ("gemma4_v10", "<turn|>"),
    "LFM2": ("lfm2", "<|im_end|>"),
    "SmolLM2": ("smollm2", "<|im_end|>"),
}
_CONTROL_TOKEN = re.compile(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>")
PARAMETERS = {
    "prompt": {"system": "Route it.", "input": "Q: {q}"},
    "training": {"max_steps": 30, "batch_size": 4, "learning_rate": 3e-3, "lora": None},
}


def template_named(name):
    return next(path for path in TRL_TEMPLATES if path.stem == name)


def save_chat_model(folder, name):
    if name not in CHATS:
        return bases.save_family(folder, name, max_position_embeddings=1024)
    family, kind, settings = gguf_models.FAMILIES[name]
    template_name, stop = CHATS[name]
    template = template_named(template_name).read_text(encoding="utf-8")
    tokenizer = gguf_models.make_tokenizer(kind)
    tokenizer.add_tokens(sorted(set(_CONTROL_TOKEN.findall(template))), special_tokens=True)
    tokenizer.add_special_tokens({"bos_token": "<bos>"})
    tokenizer.chat_template = template
    settings = settings | {"vocab_size": len(tokenizer), "max_position_embeddings": 1024}
    settings |= {"eos_token_id": tokenizer.convert_tokens_to_ids([stop, "</s>"])}
    if name == "Qwen3":
        del settings["rope_parameters"]  # Ollama cannot run its YaRN.
    gguf_models.save_family(folder, family, kind, settings | {"initializer_range": 0.05})
    tokenizer.save_pretrained(folder)
    return folder


@dataclass(frozen=True)
class Tuned:
    """A stored model with its data, and its evaluated answers to two records."""

    folder: Path
    model: Any
    data: Any
    rows: list

    def export(self, name, **options):
        # llama-server renders these templates slowly. The promoted versions get the whole check.
        with patch("trunktune.export.gguf.server_check.MAX_PROMPTS", 4):
            check = export(self.model, self.data.prompts, LINEAGE, self.folder / name, **options)
        assert check.agrees, check.sentence()
        return self.folder / name


def tuned(folder, name, rows_of=parcel_rows, **changes):
    depot = Depot(save_chat_model(folder / "base", name), folder)
    splits = rows_of(range(10, 70)), rows_of(range(70, 72))
    data = depot.data(*splits, suffix="jsonl", **merged(PARAMETERS, changes))
    model = depot.train(data)
    return Tuned(folder, model, data, tuned_predictions(model, data).rows())


def cell(row):
    return re.search(r"parcel \d+ is \w+", row.prompt)[0]


def card_request(folder, row):
    """Return a GGUF export's request for the row's record."""
    request = json.loads((folder / "request.json").read_text())
    (message,) = request["messages"]
    return request | {"messages": chat(message["content"].replace("<q>", cell(row)))}


def ask(url, model, messages, **settings):
    """Return a server's answer, and its count of the prompt's tokens."""
    client = OpenAI(base_url=url, api_key="none", max_retries=0)
    reply = client.chat.completions.create(model=model, messages=messages, extra_body=settings)
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def run_card_example(folder, row):
    """Run the Python example of a Hugging Face folder's card, which prints an answer."""
    example = re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    script = folder.with_suffix(".py")
    script.write_text(example.replace("<q>", cell(row)).replace('"."', repr(str(folder))))
    return runpy.run_path(script)
