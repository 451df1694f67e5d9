# Chats as `messages` or in ShareGPT's form, with or without tools. The columns tell which.
model: {name: chat}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/chat.jsonl
  prompt:
    template: model      # or plain, h2o, a rulm .json, a .jinja
    train_on: assistant  # or last, all
    max_length: 1024
    truncate: left       # a long chat loses its oldest rounds; `right` drops its last ones
  training:
    max_steps: 30
    batch_size: 8
    learning_rate: 5e-4
    validation_records: 16
  evaluation:
    metrics: [loss, rougeL]
    max_examples: 48
    max_new_tokens: 64
  promotion: {metric: loss, stage: staging}
