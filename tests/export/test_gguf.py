"""Under the real llama-server, a GGUF file has plain transformers' ids and log-probabilities."""

import copy
import json
import re
import shutil
from contextlib import closing
from dataclasses import replace

import gguf
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, TokenizersBackend

from bases import change_tensors, save_base, tuned_on
from gguf_models import (
    ALL_TEXTS,
    FAMILIES,
    LONGROPE,
    MULTIMODAL,
    TRICKY_TEXTS,
    make_tokenizer,
    save_family,
)
from llama_cpp import llama_server, needs_llama_cpp, post
from support import chat
from trainings import LINEAGE
from trunktune.errors import UserError
from trunktune.export.agreement import Agreement, ServedAgreement
from trunktune.export.folder import export
from trunktune.export.gguf.families import architecture_of
from trunktune.export.gguf.support import gguf_obstacle
from trunktune.export.gguf.tensors import write_tensors
from trunktune.runtime.local_files import hash_files


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """Return a base of the SmolLM2 family, a model that was tuned on it, and its prompts."""
    base = save_family(tmp_path_factory.mktemp("smollm") / "base", *FAMILIES["SmolLM2"])
    model, run = tuned_on(base)
    return base, model, run.prompts


@pytest.fixture
def no_server_check(monkeypatch):
    """Keep the export from starting a server, for tests that make a stricter comparison."""
    skipped = ServedAgreement(skipped="the test starts its own server")
    monkeypatch.setattr("trunktune.export.folder.compare_served", lambda *_: skipped)


def largest_gap(url, base, model, texts=ALL_TEXTS):
    """Return the server's largest error in log-probability, over each text's ten top tokens."""
    tokenizer = TokenizersBackend.from_pretrained(model.format.tokenizer.path)
    plain = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), model.weights)
    gaps = []
    for text in texts:
        ids = tokenizer.apply_chat_template(chat(text), add_generation_prompt=True)["input_ids"]
        prompt = post(url, "/apply-template", messages=chat(text))["prompt"]
        assert post(url, "/tokenize", content=prompt, add_special=True)["tokens"] == ids
        text_of_ids = post(url, "/detokenize", tokens=ids)["content"]
        assert "▁" not in text_of_ids
        expected = plain(torch.tensor([ids])).logits[0, -1].log_softmax(-1).tolist()
        # The grammar only keeps half a character from being written.
        reply = post(
            url, "/completion", prompt=ids, n_predict=1, n_probs=10, grammar='root ::= "a"'
        )
        top_tokens = reply["completion_probabilities"][0]["top_logprobs"]
        gaps += [abs(token["logprob"] - expected[token["id"]]) for token in top_tokens]
    return max(gaps)


@needs_llama_cpp
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.usefixtures("no_server_check")
def test_each_family_has_our_ids_and_log_probabilities(name, tmp_path):
    base = save_family(tmp_path / "base", *FAMILIES[name])
    model, run = tuned_on(base)
    export(model, run.prompts, LINEAGE, tmp_path / "out", gguf="f16")
    # llama.cpp's own copies of these two patterns split a word at a combining mark.
    texts = TRICKY_TEXTS if FAMILIES[name][1] in ("tekken", "o200k") else ALL_TEXTS
    with llama_server(tmp_path / "out" / "model.gguf") as url:
        assert largest_gap(url, base, model, texts) < 0.01


@needs_llama_cpp
@pytest.mark.parametrize(
    ("gguf_type", "stored_type", "max_gap"),
    [("bf16", "BF16", 0.2), ("q8_0", "Q8_0", 0.4), ("q5_0", "Q5_0", 2)],
)
@pytest.mark.usefixtures("no_server_check")
def test_smaller_types_are_near_the_model(smollm, gguf_type, stored_type, max_gap, tmp_path):
    base, model, prompts = smollm
    export(model, prompts, LINEAGE, tmp_path / "out", gguf=gguf_type)
    files = {"model.gguf", "Modelfile", "README.md", "request.json", "seen.txt", "trunktune.json"}
    assert {file.name for file in (tmp_path / "out").iterdir()} == files
    tensors = gguf.GGUFReader(tmp_path / "out" / "model.gguf").tensors
    types = {tensor.tensor_type.name for tensor in tensors if "attn_q" in tensor.name}
    assert types == {stored_type}
    with llama_server(tmp_path / "out" / "model.gguf") as url:
        assert largest_gap(url, base, model) < max_gap


@pytest.mark.parametrize(
    ("family", "kind", "settings", "cause"),
    [
        ("gemma2", "gpt-2", {}, "gemma2"),
        ("llama", "gpt-2", {"hidden_act": "gelu"}, "gelu"),
        ("mistral", "gpt-2", {}, "5 tokens.*prompt.max_length"),
        ("llama", r"\w+|\W", {}, "tokenizer splits"),
        (
            "llama",
            "gpt-2",
            {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
            "rotary.*dynamic",
        ),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused(family, kind, settings, cause, tmp_path):
    model, run = tuned_on(save_family(tmp_path / "base", family, kind, settings), max_steps=1)
    with pytest.raises(UserError, match=f"{cause}.*convert_hf_to_gguf"):
        export(model, run.prompts, LINEAGE, tmp_path / "out", gguf="f16")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("Gemma 3", {"query_pre_attn_scalar": 4}, "query_pre_attn_scalar is 4"),
        ("Gemma 3", {"layer_types": ["sliding_attention", "full_attention"] * 3}, "layer_types"),
        ("Gemma 3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("Gemma 3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("Gemma 4", {"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        ("Gemma 4", {"vocab_size_per_layer_input": 7}, "vocab_size_per_layer_input"),
        ("Qwen3.5", {"linear_value_head_dim": 8}, "linear_value_head_dim"),
        ("Qwen3.5", {"layer_types": ["full_attention"] + ["linear_attention"] * 3}, "layer_types"),
        ("LFM2", {"conv_bias": True}, "conv_bias"),
        ("Qwen3-MoE", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("Qwen3-MoE", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("Granite 4", {"layer_types": ["mamba", "attention"]}, "Mamba"),
        ("SmolLM3", {"no_rope_layers": [1, 0, 1, 1]}, "no_rope_layers"),
    ],
)
def test_a_variant_that_llama_cpp_lacks_is_told_from_its_config(name, change, cause):
    family, _, settings = FAMILIES[name]
    family += "_text" if family in MULTIMODAL else ""
    settings = copy.deepcopy({"head_dim": 16} | settings)
    assert gguf_obstacle(AutoConfig.for_model(family, **settings)) is None
    assert cause in gguf_obstacle(AutoConfig.for_model(family, **settings | change))


def test_longrope_is_written_only_up_to_its_original_length():
    config = AutoConfig.for_model("phi3", hidden_size=512, **copy.deepcopy(LONGROPE))
    assert architecture_of(config, 4096).context_length == 4096
    assert "longrope" in gguf_obstacle(config, max_length=4097)


def test_phi_3s_published_window_is_enough_for_the_default_length():
    """A text's last token is only predicted, so the model reads 2047 of 2048."""
    config = AutoConfig.for_model("phi3", sliding_window=2047)
    assert gguf_obstacle(config, max_length=2048) is None
    assert "2047 tokens" in gguf_obstacle(config, max_length=2049)


@needs_llama_cpp
@pytest.mark.usefixtures("no_server_check")
def test_llama_server_keeps_the_quotes_of_gemma_4s_tool_calls(tmp_path):
    quote = '<|"|>'
    base = save_family(tmp_path / "base", *FAMILIES["Gemma 4"])
    tokenizer = TokenizersBackend.from_pretrained(base)
    tokenizer.add_tokens([quote], special_tokens=True)
    tokenizer.save_pretrained(base)
    model, run = tuned_on(base, max_steps=1)
    export(model, run.prompts, LINEAGE, tmp_path / "out", gguf="f16")
    only_quotes = [[tokenizer.convert_tokens_to_ids(quote), 100]]
    with llama_server(tmp_path / "out" / "model.gguf") as url:
        reply = post(url, "/completion", prompt="a", n_predict=2, logit_bias=only_quotes)
    assert reply["content"] == 2 * quote


def test_whitespace_that_only_transformers_would_drop_is_refused():
    config = AutoConfig.for_model("phi3")
    assert gguf_obstacle(config, make_tokenizer("phi-3")) is None
    assert "whitespace around <|im_end|>" in gguf_obstacle(config, make_tokenizer("stripping"))


@needs_llama_cpp
@pytest.mark.usefixtures("no_server_check")
def test_a_model_that_is_merely_named_phi3_keeps_its_whitespace(smollm, tmp_path):
    base, model, prompts = smollm
    export(model, prompts, replace(LINEAGE, name="not-phi3"), tmp_path / "out", gguf="f16")
    with llama_server(tmp_path / "out" / "model.gguf") as url:
        assert largest_gap(url, base, model) < 0.01


def test_fused_experts_give_the_same_tensors_as_separate_ones(tmp_path):
    written = []
    for is_separate in (True, False):
        folder = tmp_path / str(is_separate)
        save_family(folder, *FAMILIES["Qwen3-MoE"], save_original_format=is_separate)
        assert (
            any(".experts.11." in key for key in load_file(folder / "model.safetensors"))
            == is_separate
        )
        architecture = architecture_of(AutoConfig.from_pretrained(folder), 1)
        with closing(gguf.GGUFWriter(folder / "model.gguf", "qwen3moe")) as writer:
            write_tensors(writer, folder, architecture, gguf.GGMLQuantizationType.Q8_0)
        tensors = gguf.GGUFReader(folder / "model.gguf").tensors
        written.append({each.name: (each.data.shape, each.data.tobytes()) for each in tensors})
    assert written[0] == written[1]


def test_without_llama_cpp_the_check_is_not_run(smollm, tmp_path, monkeypatch):
    _, model, prompts = smollm
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    check = export(model, prompts, LINEAGE, tmp_path / "out", gguf="q8_0")
    assert not check.failed and not check.agrees
    assert re.search("not run.*llama-server", (tmp_path / "out" / "README.md").read_text())
    manifest = json.loads((tmp_path / "out" / "trunktune.json").read_text())
    assert (manifest["gguf"], manifest["check"], manifest["agrees"]) == ("q8_0", "not run", False)
    with pytest.raises(UserError, match=r"q4_k_m.*llama-quantize"):
        export(model, prompts, LINEAGE, tmp_path / "small", gguf="q4_k_m")


@needs_llama_cpp
@pytest.mark.slow
def test_the_check_notices_a_file_that_is_another_model(smollm, tmp_path, monkeypatch):
    _, model, prompts = smollm
    assert export(model, prompts, LINEAGE, tmp_path / "right", gguf="f16").agrees
    monkeypatch.setattr(gguf.GGUFWriter, "add_rope_freq_base", lambda *_: None)
    before = hash_files(tmp_path)
    check = export(model, prompts, LINEAGE, tmp_path / "right", gguf="f16")
    assert check.failed and hash_files(tmp_path) == before
    assert check.served.same_prompts == check.served.prompts > 2 * check.served.same_answers
    assert "--quantize" in check.sentence()


@pytest.mark.parametrize(
    ("same_prompts", "same_answers", "result"),
    [(16, 12, "passed"), (16, 11, "failed"), (16, 8, "failed"), (15, 16, "failed")],
)
def test_all_served_prompts_and_three_answers_in_four_must_match(
    same_prompts, same_answers, result
):
    served = ServedAgreement(16, same_prompts, same_answers)
    assert Agreement(4, 4, 4, ties=0, drift=0.0, served=served).result == result


@needs_llama_cpp
@pytest.mark.slow
def test_parting_at_a_near_tie_is_no_difference(tmp_path):
    """Each token has a twin whose logit is larger by less than sixteen bits can hold."""

    def with_twins(tensors):
        head = tensors["lm_head.weight"] = tensors["lm_head.weight"].half().float()
        head[:4] = head[96:] = 0  # The tokens between are the printable ASCII characters.
        head[5:96:2] = head[4:96:2] * (1 + 1e-4)
        return tensors

    base = save_base(tmp_path / "base", initializer_range=0.3)
    change_tensors(base / "model.safetensors", with_twins)
    model, run = tuned_on(base, max_steps=1)
    check = export(model, run.prompts, LINEAGE, tmp_path / "out", gguf="f16")
    assert check.agrees and 2 * check.served.same_answers < check.served.prompts
    assert "near tie" in check.sentence()


def test_weights_that_overflow_sixteen_bits_are_refused(tmp_path):
    base = save_base(tmp_path / "base")
    key = "model.embed_tokens.weight"
    change_tensors(base / "model.safetensors", lambda tensors: tensors | {key: tensors[key] * 1e6})
    model, run = tuned_on(base, max_steps=1)
    with pytest.raises(UserError, match=f"{key}.*--quantize bf16"):
        export(model, run.prompts, LINEAGE, tmp_path / "out", gguf="f16")
