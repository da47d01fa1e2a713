# An English chat model learns to take a bakery's orders in Portuguese.
# demo.jsonl is model-written.
output: ../runs/demo
model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
lora: {rank: 16}
data:
  train: demo.jsonl
  validation: 4
train:
  epochs: 2
  batch_size: 4
  learning_rate: 1e-3
log: {every: 5}
