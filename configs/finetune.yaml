# A sentence about a video game becomes its meaning representation.
# The sample has ViGGO's two columns, so `--data FOLDER` trains on the real set.
model: {name: game-talk}

parameters:
  base_model:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
  data:
    source: ../samples/games
  prompt:
    template: plain
    system: |-
      You read one sentence from a conversation about video games and write down what it means, as a single function with attributes. Put each attribute's value in square brackets, and list only the attributes that the sentence mentions.
      The function is the dialogue act, one of: inform, request, give_opinion, confirm, verify_attribute, suggest, request_explanation, recommend, request_attribute.
      The attributes, in this order, are: name, exp_release_date, release_year, developer, esrb, rating, genres, player_perspective, has_multiplayer, platforms, available_on_steam, has_linux_release, has_mac_release, specifier.
    input: "### Target sentence:\n{target}\n\n### Meaning representation:\n"
    output: "{meaning_representation}"
    max_length: 512
  training:
    max_steps: 80
    batch_size: 8
    learning_rate: 2e-3
    lora: {r: 16, alpha: 32}
    validation_records: 32
  evaluation:
    metrics: [exact_match, rouge1, rouge2, rougeL]
    max_examples: 64   # remove this to score the whole test split
    max_new_tokens: 96
  promotion: {metric: rouge2, stage: staging}
