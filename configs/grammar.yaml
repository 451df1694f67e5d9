# Grammar correction, from a table of `input,target`. Rows that share an input are its references.
model: {name: grammar}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/grammar.csv
  prompt:
    template: plain
    add_bos: true
    input: "Correct this to standard English: {input}\n---\nCorrected: "
    output: "{target}"
    max_length: 256
  training:
    epochs: 1
    batch_size: 16
    learning_rate: 5e-4
    validation_records: 64
  evaluation:
    metrics: [gleu, exact_match, chrf]
    source_column: input
  promotion: {metric: gleu, stage: staging}
