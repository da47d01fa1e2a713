# Russian chat tuning on an 8-bit base, after rulm's Saiga 2 7B. Needs the `quant` extra.
# `glotta import rulm CONFIG --train FILE --val FILE` prints the recipe for any other of rulm's configs.
output: ../runs/saiga2-7b
model:
  base: meta-llama/Llama-2-7b-hf
  quantize: int8
lora:
  rank: 16
  alpha: 16
  dropout: 0.05
  targets: [q_proj, v_proj, k_proj, o_proj]
data:
  train: ../data/ru/train.jsonl       # {"messages": [{"role", "content"}]}, with `bot` for the assistant
  validation: ../data/ru/val.jsonl
  max_length: 4096
  template: ru-saiga-chat.template.json
  loss_on: assistant
train:
  epochs: 5
  batch_size: 128
  optimizer: adamw
  learning_rate: 3e-4
  schedule: cosine
  warmup_steps: 50
  precision: bf16
  eval_every: 50
checkpoint: {every: 50, keep: 1, keep_best: true}
log: {every: 2}
