"""What the model in training says to a few prompts. Asking leaves it exactly as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from glotta.fastpath import Scorer
from glotta.hardware import DTYPES
from glotta.model import context_length, unwrapped
from glotta.parallel import Strategy
from glotta.planning import Plan
from glotta.reporting import Answer, Answers, Exchange
from glotta.tokenizer import quiet_transformers
from glotta.training.prompts import LONGEST_PROMPT, Prompt, choose_prompts

_NEW_TOKENS = 32


def questions_for(plan: Plan, strategy: Strategy) -> tuple[list[Prompt], Answers]:
    """The prompts and their record, with no answers yet. If there are none, the record says why."""
    if plan.recipe.train.objective == "masked":
        return [], Answers(why_none="a masked model does not write text")
    if plan.recipe.train.strategy == "deepspeed":
        return [], Answers(why_none="DeepSpeed holds the weights")
    if strategy.shards_weights:
        return [], Answers(why_none="the weights are sharded")
    held_out = choose_prompts(plan, plan.corpus.validation)
    if not (prompts := held_out or choose_prompts(plan, plan.corpus.train)):
        return [], Answers(why_none=f"the first examples have no prompt of at most {LONGEST_PROMPT} tokens")
    exchanges = [Exchange(prompt=prompt.text, expected=_as_answer(plan, prompt.sequel)) for prompt in prompts]
    return prompts, Answers(exchanges=exchanges, held_out=bool(held_out))


def answer(plan: Plan, scorer: Scorer, prompts: list[Prompt]) -> list[Answer]:
    # A model that failed the probe for padding would fail it here too.
    batches = [[prompt] for prompt in prompts] if scorer.path.layout == "alone" else [prompts]
    with _generating(plan, scorer):
        return [_as_answer(plan, ids) for batch in batches for ids in _greedy(plan, scorer, batch)]


@contextmanager
def _generating(plan: Plan, scorer: Scorer) -> Iterator[None]:
    path, was_training, dtype = scorer.path, scorer.training, DTYPES[plan.recipe.train.precision]
    try:
        # Packed attention keeps no cache, and there are no targets.
        scorer.take(replace(path, attention=scorer.own_attention, trims_last_layer=False))
        scorer.eval()
        with quiet_transformers(), torch.autocast(plan.world.device.type, dtype, enabled=dtype != torch.float32):
            yield
    finally:
        scorer.train(was_training)
        scorer.take(path)


def _greedy(plan: Plan, scorer: Scorer, prompts: list[Prompt]) -> list[list[int]]:
    model, pad, device = unwrapped(scorer.model), plan.tokenizer.tokenizer.pad_token_id, plan.world.device
    lengths = [len(prompt.ids) for prompt in prompts]
    width, context = max(lengths), context_length(model.config)
    output = model.generate(
        input_ids=torch.tensor([[pad] * (width - len(prompt.ids)) + prompt.ids for prompt in prompts], device=device),
        attention_mask=torch.tensor([[0] * (width - length) + [1] * length for length in lengths], device=device),
        max_new_tokens=min(_NEW_TOKENS, context - width) if context else _NEW_TOKENS,
        eos_token_id=plan.tokenizer.stop_ids,
        pad_token_id=pad,
        # The base's generation config may say otherwise.
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        use_cache=True,
        disable_compile=True,
    )
    return output[:, width:].tolist()


def _as_answer(plan: Plan, ids: list[int]) -> Answer:
    ids, stops = ids[:_NEW_TOKENS], plan.tokenizer.stop_ids
    end = next((index for index, id_ in enumerate(ids) if id_ in stops), None)
    text = plan.tokenizer.tokenizer.decode(ids[:end], skip_special_tokens=True)
    return Answer(text=text.rstrip("\ufffd") if end is None else text, is_cut=end is None)
