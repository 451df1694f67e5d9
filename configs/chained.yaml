# H2O LLM Studio's table: a row is one round, and `parent_id` names the round before it.
model: {name: chained}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/chained.csv
    test_fraction: 0.2   # a verdict needs 30 conversations, and a whole tree is one
    chain_rows: all      # or leaves: only the rows that no other row continues end a chat
  prompt:
    template: h2o
    train_on: assistant  # a round that several branches share is trained once
    max_length: 1024
  training:
    max_steps: 30
    batch_size: 4        # trees
    learning_rate: 5e-4
    validation_records: 8
  evaluation:
    metrics: [loss, rougeL]
    max_examples: 96
    max_new_tokens: 64
  promotion: {metric: loss, stage: staging}
