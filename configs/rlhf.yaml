# RLHF: the model samples answers to the prompts, and learns from their rewards.
model: {name: rlhf}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/reviews.jsonl   # prompts alone; any format works, less its last answer
    test_fraction: 0.15
  prompt:
    max_length: 256
  # A sentiment classifier stands in for a reward model, such as
  # OpenAssistant/reward-model-deberta-v3-large-v2. A metric or file.py:function can be added.
  rewards:
    - model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
      label: positive
  training:
    objective: rlhf
    # start_from: chat@staging   # continue a stored model, with its template
    rlhf: {group_size: 4, max_new_tokens: 32, kl_penalty: 0.05, unfinished_penalty: 1.0}
    max_steps: 20
    batch_size: 4                # prompts
    learning_rate: 5e-4
    validation_records: 8
  evaluation:
    metrics: [reward]
    max_examples: 64
  promotion: {metric: reward, stage: staging}
