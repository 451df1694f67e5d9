# ViGGO in earnest: give `--data FOLDER` with the real set. See docs/results.md.
model: {name: viggo}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-360M
  data:
    source: ../samples/games
  prompt:
    template: plain
    input: "{target}\n"
    output: "{meaning_representation}"
    max_length: 256
  training:
    epochs: 2
    batch_size: 16
    learning_rate: 2e-3
  evaluation:
    metrics: [exact_match, rouge2]
    max_new_tokens: 96
  promotion: {metric: exact_match, stage: staging}
