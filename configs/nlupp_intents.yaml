# NLU++'s intents as sets of labels: give `--data FOLDER` with the real set. See docs/results.md.
model: {name: nlupp_intents}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-360M
  data:
    source: ../samples/requests.jsonl
    validation_fraction: 0.07
  prompt:
    template: plain
    input: "{text}\n"
    output: "{meaning.intents}"
    max_length: 128
  answers: {type: multilabel}
  training:
    epochs: 2
    learning_rate: 1.8e-3
  evaluation:
    metrics: [micro_f1, macro_f1, exact_match]
    rivals:
      tfidf: {tfidf: true}
  promotion: {metric: micro_f1, stage: staging, against: {tfidf: 0}}
