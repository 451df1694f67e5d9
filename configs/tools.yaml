# Chats with tools. Every assistant turn is scored, on the calls that it makes or rightly leaves out.
model: {name: tools}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/tools.jsonl
  prompt:
    max_length: 512
  training:
    max_steps: 30
    batch_size: 4
    learning_rate: 1e-3
    validation_records: 8
  evaluation:
    metrics: [tool_call_match, tool_name_match, rougeL]
    turns: all  # or last
    max_new_tokens: 96
  promotion: {metric: tool_call_match, stage: staging}
