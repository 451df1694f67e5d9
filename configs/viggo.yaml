# ViGGO in earnest: give `--data FOLDER` with the real set. See docs/results.md.
model: {name: viggo}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/games
  prompt:
    template: plain
    input: "{target}\n"
    output: "{meaning_representation}"
    max_length: 256
  training:
    epochs: 2.5
    batch_size: 16
    learning_rate: 3e-4
    lora: null
    token_budget: 2048   # a step in one pass
    validation_records: 256
  evaluation:
    metrics: [exact_match, rouge2]
    max_new_tokens: 128
  promotion: {metric: exact_match, stage: staging}
