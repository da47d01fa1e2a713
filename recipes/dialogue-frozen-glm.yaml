# Dialogue tuning with frozen layers, after GPTX: only the embeddings, the final norm and the head train.
# Each line of the data is an array of turns, {"instruction": speaker, "prompt": text}.
output: ../runs/dialogue
model:
  # To tune trained weights of this shape, replace these three keys with `base`.
  architecture: glm
  size: 6b
  tokenizer: ../tokenizers/dialogue
  freeze: [layers]
data:
  train: ../data/dialogues/**/*.jsonl
train:
  optimizer: adamw
  betas: [0.9, 0.95]
  learning_rate: 8e-6
  min_learning_rate: 1e-6
  schedule: cosine
  warmup_steps: 2000
  weight_decay: 2e-3
  clip_norm: 1.0
  precision: fp16
checkpoint: {every: 200, keep: 10}
