# Format: {{ layout.format }}. Records: {{ records.train }} to train on, {{ records.validation }} for validation, {{ records.test }} to test on.
model: {name: {{ quoted(name) }}}  # configs with one name share its versions and stages

parameters:
  base_model:
    id: {{ quoted(model) }}  # any causal model on the Hub, or a folder
  data:
    source: {{ quoted(path) }}
{%- if data.format %}
    format: {{ data.format }}  # a guess: {% if layout.is_chained %}each row continues its parent's chat; if rows stand alone, write `alpaca`{% else %}each row stands alone; if it continues its parent's chat, write `chained`{% endif %}
{%- endif %}
{%- if data.split %}
    split:  # guessed from the names; a missing validation or test split is cut from the training data
{%- for split, names in data.split.items() %}
      {{ split }}: [{% for name in names %}{{ quoted(name) }}{{ ", " if not loop.last }}{% endfor %}]
{%- endfor %}
{%- endif %}
{%- if data.encoding != "utf-8" %}
    encoding: {{ quoted(data.encoding) }}
{%- endif %}
{%- if data.identity != "prompt" %}
    identity: {{ data.identity }}  # the chats differ by their system text
{%- endif %}
{%- if log and data.time_column %}
    time_column: {{ data.time_column }}  # the newest requests are the test split
{%- elif date_column %}
    # time_column: {{ quoted(date_column) }}  # test on the newest records, and see the score by week
{%- endif %}
{%- if log and data.drop %}
    drop: [{{ data.drop | join(", ") }}]  # the same in every request, so the tuned model needs none of it; callers may still send it
{%- endif %}
{%- if data.redact %}
    redact: [{{ data.redact | join(", ") }}]  # replaced before anything is stored or sent; names and postal addresses are not found
{%- endif %}
{%- if test_fraction %}
    test_fraction: {{ test_fraction }}  # a verdict needs 30 test conversations
{%- endif %}
{%- if "validation_fraction" in data %}
    validation_fraction: {{ data.validation_fraction }}  # enough records to calibrate the confidence on
{%- endif %}
  prompt:
{%- if layout.format != "text" %}
    # system: Say here what the model is to do.
{%- endif %}
{%- if "template" in prompt %}
    template: plain  # fewer tokens than a chat template, so training is quicker
{%- endif %}
{%- if layout.output %}
    input: {{ quoted(prompt.input) }}  # {column} is filled in from each row
    output: {{ quoted(layout.patterns.output) }}
{%- endif %}
    max_length: {{ max_length }}  # the longest example has {{ longest }} tokens
{%- if answer_type.is_constrained %}
  answers:
    type: {{ answer_type.name }}  # {{ defaults.comment.format(label_count=label_count) }}
{%- endif %}
{%- if separator %}
    separator: {{ quoted(separator) }}  # a guess at what stands between the labels in a cell
{%- endif %}
{%- if schema_file %}
    schema: {{ quoted(schema_file) }}  # guessed from the training answers: review it, or put your own there
{%- endif %}
  training:
    objective: {{ objective }}
    epochs: {{ defaults.epochs }}  # or max_steps, for a quick trial
{%- if defaults.large_batch_size and has_many_records %}
    batch_size: {{ defaults.large_batch_size }}
{%- endif %}
  evaluation:
    metrics: [{{ metrics | join(", ") }}]  # {{ metrics_reason }}
{%- if compares_calls %}
    turns: all  # score every assistant turn, given the true history; or `last`
{%- endif %}
{%- if needs_source %}
    source_column: {{ quoted(layout.inputs[0]) }}
{%- endif %}
{%- if records.test > defaults.max_examples %}
    max_examples: {{ defaults.max_examples }}  # remove this to score the whole test split
{%- endif %}
{%- if defaults.has_tfidf_rival %}
    rivals:
      tfidf: {tfidf: true}  # blocks promotion if significantly better; `against: {tfidf: null}` under promotion only shows it
{%- endif %}
{%- if log and answer_type.has_confidence %}
{%- if not defaults.has_tfidf_rival %}
    # rivals:
{%- endif %}
    #   api:  # the logged model, which is then asked, and billed
{%- if log.instructions %}
    #     system: {file: {{ quoted(instructions_file) }}}
{%- endif %}
    #     endpoint:
    #       url: {{ quoted(log.api[0]) }}
    #       model: {{ quoted(log.model) }}
    #       api_key_env: {{ log.api[1] }}
    #       # price: {input: 0.0, output: 0.0}  # yours, for a million tokens; the report then gives the bill
{%- if records.validation < min_calibration_records %}
  # A fallback needs a confidence, which takes {{ min_calibration_records }} validation records: add more logs first.
{%- endif %}
  # serving: {fallback: api, log: {{ quoted(served_folder) }}}  # it answers where the model is unsure, and the log is the next run's data
{%- endif %}
  promotion: {metric: {{ metrics[0] }}, stage: staging}  # only if it beats the model in that stage

