# Direct preference optimisation on `prompt`, `chosen` and `rejected`.
model: {name: dpo}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/preferences.jsonl
    test_fraction: 0.15
  prompt:
    max_length: 1024
  training:
    objective: dpo
    # start_from: chat@staging   # continue a stored model, with its template
    dpo: {beta: 0.1}             # a higher beta keeps the model nearer to its start
    max_steps: 20
    batch_size: 8
    learning_rate: 2e-4
    validation_records: 16
  evaluation:
    metrics: [preference_accuracy, loss]
  promotion: {metric: preference_accuracy, stage: staging}
