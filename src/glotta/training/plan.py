"""Everything about a run that is settled before any weights are loaded."""

import math
from dataclasses import dataclass
from datetime import datetime

import torch
from transformers import PreTrainedConfig

from glotta.console import log
from glotta.data.corpus import Corpus, load_corpus, source_kinds
from glotta.data.order import Epochs
from glotta.errors import UserError
from glotta.model.assembly import skeleton
from glotta.model.config import context_length, load_config, require_causal
from glotta.model.loading import Trust
from glotta.parallel.hardware import DTYPES, best_precision, describe
from glotta.recipe import Data, Recipe, Train, decided
from glotta.runs.fingerprint import fingerprint
from glotta.runs.identity import Identity, open_choices
from glotta.runs.models import ModelFiles, locate_folder, locate_model
from glotta.tokenizer.loading import load_tokenizer
from glotta.tokenizer.prepare import RunTokenizer, prepare_tokenizer
from glotta.training import defaults, memory


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with every "auto" resolved
    chosen: tuple[str, ...]
    base: ModelFiles
    config: PreTrainedConfig
    tokenizer: RunTokenizer
    corpus: Corpus
    order: Epochs
    steps: int
    started: datetime
    device: torch.device

    def identity(self) -> Identity:
        """Fetches the base's weights, for their fingerprint."""
        fingerprints = {
            "model.base": self.base.fingerprint(allow_pickle=self.recipe.model.allow_pickle),
            "the tokenizer": self.tokenizer.encoder.vocabulary_fingerprint,
            "the chat template": fingerprint(self.tokenizer.tokenizer.chat_template),
        }
        fingerprints |= self.corpus.fingerprints()
        started = self.started.isoformat(timespec="seconds")
        return Identity(self.recipe, self.chosen, fingerprints, self.steps, started, _hardware(self.device))


def make_plan(recipe: Recipe, device: torch.device, earlier: Identity | None = None) -> Plan:
    """With `earlier`, whatever that run chose is chosen again."""
    chosen = open_choices(recipe)
    started = datetime.fromisoformat(earlier.started) if earlier else datetime.now().replace(microsecond=0)
    if earlier:
        recipe = defaults.fill(recipe, earlier.choices_for(recipe, _hardware(device)))

    kinds = source_kinds(recipe.data)
    has_chats = "chat" in kinds.values()
    if not has_chats:
        _refuse_chat_keys(recipe.data)
    trust = Trust.of(recipe.model)
    base = locate_model(recipe.model.base)
    config = load_config(base, trust_remote_code=trust.remote_code)
    require_causal(config, base.name)
    recipe = defaults.with_job_defaults(recipe, config, has_chats=has_chats)
    recipe = defaults.fill(recipe, {"train.precision": best_precision(device)})
    _check_length(decided(recipe.data.max_length), config)
    needs = memory.footprint(skeleton(recipe, config), DTYPES[recipe.train.precision].itemsize)

    tokenizer_name = locate_folder(recipe.model.tokenizer)[0] if recipe.model.tokenizer else base.tokenizer_name
    tokenizer = prepare_tokenizer(
        load_tokenizer(tokenizer_name, trust_remote_code=trust.remote_code),
        config,
        recipe.data,
        has_chats=has_chats,
        now=started,
        trust_remote_code=trust.remote_code,
    )
    if recipe.model.tokenizer:
        _require_same_vocabulary(tokenizer, base, trust)
    corpus = load_corpus(recipe.data, kinds, tokenizer, recipe.seed)
    order = Epochs(corpus.train, recipe.train.batch_size, recipe.seed)
    steps = _steps(recipe.train, order)
    choices = {
        "data.validation": corpus.held_out,
        "train.warmup_steps": defaults.warmup_steps(steps),
        "train.micro_batch_tokens": memory.micro_batch_tokens(needs, device),
    }
    recipe = defaults.fill(recipe, choices)
    if decided(recipe.train.warmup_steps) > steps:
        log.warning("The warm-up is longer than the run's %d steps, so the full rate is never reached.", steps)
    if earlier:  # a choice stays a choice when the resolved recipe.yaml is what is run
        before, now = earlier.recipe.flat(), recipe.flat()
        chosen += [key for key in earlier.chosen if key not in chosen and before[key] == now.get(key)]
    return Plan(recipe, tuple(chosen), base, config, tokenizer, corpus, order, steps, started, device)


def _hardware(device: torch.device) -> str:
    return f"{describe(device)}, {best_precision(device)}"


def _steps(train: Train, order: Epochs) -> int:
    if train.steps:
        return train.steps
    exact = train.tokens / order.tokens_per_step if train.tokens else decided(train.epochs) * order.steps_per_epoch
    return max(1, math.ceil(round(exact, 6)))


def _refuse_chat_keys(data: Data) -> None:
    for key in ("loss_on", "system_prompt"):
        if getattr(data, key) != Data.model_fields[key].default:
            raise UserError(f"data.{key} is for conversations, and the data holds only documents.\nRemove the key.")


def _check_length(max_length: int, config: PreTrainedConfig) -> None:
    limit = context_length(config)
    if limit is None or max_length <= limit:
        return
    if getattr(config.get_text_config(), "rope_parameters", None) is None:
        raise UserError(f"data.max_length is {max_length}, and the model has {limit} positions.\nLower it.")
    log.warning("data.max_length is %d, beyond the %d positions that the model was made for.", max_length, limit)


def _require_same_vocabulary(tokenizer: RunTokenizer, base: ModelFiles, trust: Trust) -> None:
    """Old embeddings under other ids would be noise."""
    try:
        own = load_tokenizer(base.tokenizer_name, trust_remote_code=trust.remote_code).get_vocab()
    except UserError:
        return  # the base has no tokenizer, which is why one is given
    given = {id_: token for token, id_ in tokenizer.tokenizer.get_vocab().items()}
    moved = sum(given.get(id_, token) != token for token, id_ in own.items())
    if moved > len(own) / 20:
        raise UserError(
            f"model.tokenizer gives other meanings to {moved:,} of the base's {len(own):,} token ids, which its "
            "embeddings do not know.\nUse the base's tokenizer, or one that only adds to it."
        )
    if moved:
        log.warning("model.tokenizer gives other meanings to %d of the base's token ids.", moved)
