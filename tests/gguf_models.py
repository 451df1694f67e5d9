"""Tiny random models and tokenizers with the traits of each published family, for GGUF files."""

import json

import torch
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    GemmaTokenizer,
    Qwen2Tokenizer,
    TokenizersBackend,
)
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN_3_5_PATTERN

from tiny import tiny_model
from tiny_tokenizers import CHATML, CHATML_TOKENS, tiny_tokenizer

TRICKY_TEXTS = [
    "I'LL say it's 1234567.89, not 0x1F; don't   ask!\n\n\n  Why?\t\r\n",
    "  camelCaseWord, snake_case and a/b/c//\n/d  ",
    "Привет, мир! 日本語のテキスト १२३ 👩‍👩‍👧 café\u00a0½",
    "<think>\n\n</think> the answer is four",
]
COMBINING_MARKS = "हिन्दी में क्या है? ที่นี่ x\u0301\u0302y"
ALL_TEXTS = [*TRICKY_TEXTS, COMBINING_MARKS]
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "tekken": TEKKEN_PATTERN,
    "tiktoken": TikTokenConverter().pattern,
    "lfm2": TikTokenConverter().pattern,
    "qwen3.5": QWEN_3_5_PATTERN,
    "o200k": O200K_PATTERN,
}
TRIGRAMS = [text[start : start + 3] for text in ALL_TEXTS for start in range(len(text))]
MODEL_SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "head_dim": 16,
    "initializer_range": 0.15,
}
ROPE_SCALING = {"rope_theta": 5e5, "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA_3_ROPE = ROPE_SCALING | {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
GEMMA_3 = {
    "num_hidden_layers": 6,
    "layer_types": None,
    "sliding_window": 8,
    "query_pre_attn_scalar": 16,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    },
}
GEMMA_4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 8,
    "global_head_dim": 32,
    "pad_token_id": 0,
    "final_logit_softcapping": 3.0,
    "rope_parameters": None,
}
GEMMA_4_SMALL = GEMMA_4 | {
    "hidden_size_per_layer_input": 32,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
GEMMA_4_EXPERTS = GEMMA_4 | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}
QWEN_3_5 = {
    "num_hidden_layers": 4,
    "layer_types": None,
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e3,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN_3_EXPERTS = {
    "num_experts": 12,
    "num_experts_per_tok": 10,  # Rounding may swap the last expert, which must then weigh little.
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
LFM_2 = {
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "block_multiple_of": 32,
}
LONGROPE = {
    "max_position_embeddings": 131072,
    "original_max_position_embeddings": 4096,
    "sliding_window": 262144,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0, 1.2, 1.5, 2.0, 2.5, 3.0],
        "long_factor": [2.0, 4.0, 8.0, 16.0, 32.0, 64.0],
    },
}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 2.0,
}
GRANITE_4 = GRANITE | {
    "num_hidden_layers": 2,
    "layer_types": ["attention"] * 2,
    "position_embedding_type": "rope",
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 96,
}
VISION = {"hidden_size": 16, "intermediate_size": 16}
ONE_LAYER = {"num_hidden_layers": 1, "num_attention_heads": 2}
MULTIMODAL = {
    "gemma3": {"vision_config": VISION | ONE_LAYER | {"image_size": 32}, "mm_tokens_per_image": 4},
    "gemma4": {"vision_config": VISION | ONE_LAYER | {"num_key_value_heads": 2, "head_dim": 8}},
    "gemma4_unified": {},
    "qwen3_5": {"vision_config": VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 64}},
}
FAMILIES = {
    "Gemma 3": ("gemma3", "gemma", GEMMA_3),
    "Gemma 4": ("gemma4", "gemma", GEMMA_4_SMALL),
    "Gemma 4 with experts": ("gemma4_text", "gemma", GEMMA_4_EXPERTS),
    "Gemma 4 12B": ("gemma4_unified", "gemma", GEMMA_4 | {"attention_k_eq_v": True}),
    "Qwen3.5": ("qwen3_5", "qwen3.5", QWEN_3_5),
    "LFM2": ("lfm2", "lfm2", LFM_2),
    "Qwen3-MoE": ("qwen3_moe", "qwen", QWEN_3_EXPERTS),
    "Phi-3": ("phi3", "phi-3", {}),
    "Phi-4-mini": ("phi3", "o200k", LONGROPE | {"tie_word_embeddings": True}),
    "Granite": ("granite", "digits", GRANITE),
    "Granite 4": ("granitemoehybrid", "lfm2", GRANITE_4),
    "SmolLM2": ("llama", "digits", {"tie_word_embeddings": True}),
    "Llama 2": ("llama", "sentencepiece", {}),
    "Llama 3": ("llama", "tiktoken", {"rope_parameters": LLAMA_3_ROPE}),
    "stretched": (
        "llama",
        "gpt-2",
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e3, "factor": 4.0}},
    ),
    "Mistral": ("mistral", "tekken", {"sliding_window": None, "head_dim": 32}),
    "SmolLM3": ("smollm3", "tiktoken", {"num_hidden_layers": 4, "tie_word_embeddings": True}),
    "Qwen2": ("qwen2", "qwen", {"use_sliding_window": False, "layer_types": None}),
    "Qwen3": (
        "qwen3",
        "qwen",
        {"rope_parameters": ROPE_SCALING | {"rope_type": "yarn"}, "max_position_embeddings": 128},
    ),
}


def make_tokenizer(kind):
    """Train a tokenizer whose merges cross every boundary, so each way of splitting shows in ids.

    `kind` names a known pre-tokenizer, or is the regular expression to split by.
    """
    if kind == "sentencepiece":
        return tiny_tokenizer(kind, CHATML, CHATML_TOKENS)
    if kind == "gemma":
        return _gemma_tokenizer()
    if kind in ("phi-3", "stripping"):
        return _phi_3_tokenizer("<|endoftext|>" if kind == "phi-3" else "<|other|>")
    backend = Tokenizer(models.BPE(ignore_merges=kind in ("tiktoken", "tekken")))
    bytes_only = pre_tokenizers.ByteLevel(False, use_regex=False)
    backend.pre_tokenizer = bytes_only
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["</s>", *CHATML_TOKENS],
        initial_alphabet=bytes_only.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([*TRIGRAMS, *["12", "123", "lC", "'LL", "//\n/"] * 9], trainer)
    words = pre_tokenizers.ByteLevel(False)
    if kind == "gpt-2":
        steps = [words]
    elif kind == "digits":
        steps = [pre_tokenizers.Digits(True), words]
    elif kind == "qwen":
        steps = [Qwen2Tokenizer().backend_tokenizer.pre_tokenizer[0], bytes_only]
    else:
        pattern = PATTERNS.get(kind, kind)
        steps = [pre_tokenizers.Split(Regex(pattern), "isolated"), bytes_only]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer = TokenizersBackend(tokenizer_object=backend, eos_token="</s>", chat_template=CHATML)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def _byte_fallback_model(merges_line_breaks_with_text=True):
    """Return a vocabulary and its merges. Some letters are left to the byte tokens."""
    backend = Tokenizer(models.BPE())
    backend.normalizer = normalizers.Replace(" ", "▁")
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=460, special_tokens=special, show_progress=False)
    known = [trigram for trigram in TRIGRAMS if trigram not in COMBINING_MARKS]
    if not merges_line_breaks_with_text:
        known = [line for trigram in known for line in trigram.split("\n")]
    backend.train_from_iterator([*known, *["  ", "\n\n"] * 9], trainer)
    model = json.loads(backend.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def _gemma_tokenizer():
    """As in Gemma 3, runs of whitespace are added tokens too, and the template writes a BOS."""
    vocabulary, merges = _byte_fallback_model(merges_line_breaks_with_text=False)
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>", "mask_token": "<unk>"}
    template = "{{ bos_token }}" + CHATML
    tokenizer = GemmaTokenizer(vocabulary, merges, chat_template=template, **tokens)
    tokenizer.add_tokens(list(CHATML_TOKENS), special_tokens=True)
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ("\n", "\n\n", "▁▁")])
    return tokenizer


def _phi_3_tokenizer(end_of_text):
    """Each stretch of text gets a leading space, and control tokens swallow what follows them."""
    backend = Tokenizer(models.BPE(*_byte_fallback_model(), byte_fallback=True))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1),
    ]
    backend.decoder = decoders.Sequence(steps)
    stripping = [AddedToken(token, rstrip=True, normalized=False) for token in CHATML_TOKENS]
    backend.add_special_tokens(["<unk>", "<s>", "</s>", end_of_text, *stripping])
    return TokenizersBackend(tokenizer_object=backend, eos_token="</s>", chat_template=CHATML)


def save_family(folder, family, kind, settings, **save_options):
    tokenizer = make_tokenizer(kind)
    stops = tokenizer.convert_tokens_to_ids(["<|im_end|>", "</s>"])
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e5}}
    shape = (
        MODEL_SHAPE | rope | {"vocab_size": len(tokenizer) + 3, "eos_token_id": stops} | settings
    )
    if family in ("gemma4", "gemma4_text"):
        shape.setdefault("vocab_size_per_layer_input", shape["vocab_size"])
    if family in MULTIMODAL:
        text = tiny_model(f"{family}_text", **shape).config
        config = AutoConfig.for_model(family, text_config=text, **MULTIMODAL[family])
        config.initializer_range = text.initializer_range
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = tiny_model(family, **shape)
    # Norms and biases start as ones and zeros, which would hide a mix-up between them.
    for name, weights in model.state_dict().items():
        if name.endswith("A_log"):
            weights.uniform_(-3, 0)  # As it starts, a state fades within one token.
        elif weights.ndim == 1:
            weights += 0.2 * torch.randn_like(weights)
    model.save_pretrained(folder, **save_options)
    tokenizer.save_pretrained(folder)
    return folder
