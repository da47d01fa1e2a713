# Vietnamese instruction tuning with QLoRA, after VietAI's LLaMA-2 experiment. Needs the `quant` extra.
# To go on with an adapter, give its folder as model.base. `glotta check` draws the histogram of lengths.
output: ../runs/vi-instructions
model:
  base: meta-llama/Llama-2-7b-hf      # or bigscience/bloomz-7b1
  quantize: nf4
lora: {rank: 16, alpha: 64, dropout: 0.1}
data:
  train: {path: "hf://datasets/MBZUAI/Bactrian-X", subset: vi}
  validation: 0.05
  max_length: 512
  template: alpaca
  preamble:
    with_input: Dưới đây là một yêu cầu, kèm theo dữ liệu đầu vào để làm rõ ngữ cảnh. Hãy viết câu trả lời phù hợp.
    without_input: Dưới đây là một yêu cầu. Hãy viết câu trả lời phù hợp.
train:
  optimizer: adamw
  learning_rate: 3e-4
  weight_decay: 0.06
  schedule: cosine
  warmup_steps: 100
