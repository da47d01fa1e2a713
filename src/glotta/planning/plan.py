"""Everything about a run that is settled before any weights are loaded."""

import math
from dataclasses import dataclass, replace
from datetime import datetime

from glotta.console import log
from glotta.data import Corpus, Epochs, Kind, Mixture, Order, load_corpus, source_kinds
from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.hardware import DTYPES, World, best_precision, describe, require_precision
from glotta.model import Model, Origin, build_skeleton, with_settings_of
from glotta.parallel import require_possible
from glotta.planning import defaults
from glotta.planning.fit_memory import fitted_to_memory
from glotta.planning.speed_options import tuned
from glotta.recipe import Data, Recipe, Train, decided
from glotta.runs import Identity, open_choices
from glotta.storage import fingerprint
from glotta.tokenizer import RunTokenizer, load_tokenizer, prepare_tokenizer


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with every "auto" resolved
    chosen: tuple[str, ...]
    origin: Origin
    skeleton: Model
    tokenizer: RunTokenizer
    corpus: Corpus
    order: Order
    steps: int
    started: datetime
    world: World
    shards: int  # under FSDP, how many devices share one copy of the model

    @property
    def has_prompts(self) -> bool:
        return any(source.store.manifest.kind != "text" for source in self.corpus.train)

    def ends_epoch(self, step: int) -> bool:
        return math.floor(step / self.order.steps_per_epoch) > math.floor((step - 1) / self.order.steps_per_epoch)

    def validates_at(self, step: int) -> bool:
        train = self.recipe.train
        is_regular = train.eval_every > 0 and step % train.eval_every == 0
        return is_regular or step == self.steps or (train.epochs is not None and self.ends_epoch(step))

    def identity(self) -> Identity:
        """Fetches the base's weights, for their fingerprint."""
        fingerprints = {
            **self.origin.fingerprints(),
            "the tokenizer": self.tokenizer.encoder.vocabulary_fingerprint,
            "the chat template": fingerprint(self.tokenizer.tokenizer.chat_template),
            **self.corpus.fingerprints(),
        }
        started = self.started.isoformat(timespec="seconds")
        return Identity(self.recipe, self.chosen, fingerprints, self.steps, started, _hardware(self.world))


def make_plan(recipe: Recipe, world: World, earlier: Identity | None = None) -> Plan:
    """With `earlier`, whatever that run chose is chosen again. Quick checks come first, and tokenizing last."""
    chosen = open_choices(recipe)
    started = datetime.fromisoformat(earlier.started) if earlier else datetime.now().replace(microsecond=0)
    earlier_choices = earlier.choices_for(recipe, _hardware(world)) if earlier else {}
    require_precision(recipe.train.precision, world.device)
    _require_extras(recipe)
    kinds = source_kinds(recipe.data, recipe.train.objective)
    has_chats = _check_kinds(recipe, set(kinds.values()))
    origin = Origin.of(recipe)
    if origin.adapter:
        recipe = with_settings_of(origin.adapter, recipe)
    recipe = defaults.fill(recipe, {"train.device": world.device.type})
    recipe = defaults.with_earlier_choices(recipe, earlier_choices)
    recipe = defaults.with_job_defaults(recipe, origin, has_chats=has_chats)
    recipe = defaults.fill(recipe, {"train.precision": best_precision(world.device)})
    require_possible(recipe, origin, world)
    tokenizer = _tokenizer(recipe, origin, started, has_chats=has_chats)
    origin = origin.fitted(tokenizer, decided(recipe.data.max_length))
    model = build_skeleton(recipe, origin, tokenizer, origin.frozen_type(recipe, DTYPES[recipe.train.precision]))

    margin = sum(map(len, tokenizer.document_frame)) if origin.task == "masked" else 0
    corpus = load_corpus(recipe.data, kinds, tokenizer, recipe.seed, margin=margin)
    for shim in tokenizer.shims_for(corpus.features):
        log.info("To suit the chat template, %s. The saved template does the same.", shim.effect)
    if recipe.checkpoint.keep_best and not corpus.validation:
        raise UserError(
            "checkpoint.keep_best needs validation, and this little data gets none.", "Set data.validation."
        )
    order = _order(recipe, corpus)
    steps = _steps(recipe.train, order)
    choices = {"data.validation": corpus.held_out, "train.warmup_steps": defaults.warmup_steps(recipe, steps)}
    recipe, shards = fitted_to_memory(defaults.fill(recipe, choices), origin, model, corpus, world)
    if decided(recipe.train.warmup_steps) > steps:
        log.warning("The warm-up is longer than the run's %d steps, so the full rate is never reached.", steps)
    if (idle := world.size - recipe.train.batch_size) > 0:
        log.warning(
            "A batch of %d leaves %d of the %d devices idle, unless its examples hold several documents. "
            "Set train.batch_size to a multiple of %d.",
            *(recipe.train.batch_size, idle, world.size, world.size),
        )
    plan = Plan(recipe, (), origin, model, tokenizer, corpus, order, steps, started, world, shards)
    recipe = tuned(plan)
    if earlier:  # a choice stays a choice when the resolved recipe.yaml is what is run
        before, now = earlier.recipe.flat(), recipe.flat()
        chosen += [key for key in earlier.chosen if key not in chosen and before[key] == now.get(key)]
    return replace(plan, recipe=recipe, chosen=tuple(chosen))


def _hardware(world: World) -> str:
    return f"{world.size} x {describe(world.device)}, {best_precision(world.device)}"


def _require_extras(recipe: Recipe) -> None:
    if recipe.model.quantize:
        require_extra("quant", "model.quantize")
    if recipe.train.optimizer.endswith("8bit"):
        require_extra("quant", f"train.optimizer={recipe.train.optimizer}")


def _check_kinds(recipe: Recipe, kinds: set[Kind]) -> bool:
    """Refuses what the data cannot be used for, and returns whether it has conversations."""
    has_chats = kinds != {"text"}
    if recipe.train.objective == "masked" and recipe.data.template:
        raise UserError("data.template is for chat models, and train.objective=masked makes none.", "Remove the key.")
    for key in () if has_chats else ("loss_on", "system_prompt", "preamble"):
        if getattr(recipe.data, key) != Data.model_fields[key].default:
            raise UserError(f"data.{key} is for conversations, and the data holds only documents.", "Remove the key.")
    return has_chats


def _tokenizer(recipe: Recipe, origin: Origin, now: datetime, *, has_chats: bool) -> RunTokenizer:
    tokenizer = load_tokenizer(origin.tokenizer_name, trust_remote_code=origin.trust.remote_code)
    if origin.task == "masked" and tokenizer.mask_token is None:
        raise UserError(
            f"{origin.tokenizer_name} has no mask token, which train.objective=masked needs.",
            "Make a tokenizer with `glotta tokenizer train --kind wordpiece`.",
        )
    return prepare_tokenizer(
        tokenizer,
        origin.config,
        recipe.data,
        has_chats=has_chats,
        from_scratch=recipe.model.base is None,
        now=now,
        trust_remote_code=origin.trust.remote_code,
    )


def _order(recipe: Recipe, corpus: Corpus) -> Order:
    weights = [source.weight for source in recipe.data.train if source.weight is not None]
    if weights:
        return Mixture(corpus.train, weights, recipe.train.batch_size, recipe.seed)
    return Epochs(corpus.train, recipe.train.batch_size, recipe.seed)


def _steps(train: Train, order: Order) -> int:
    if train.steps:
        return train.steps
    exact = train.tokens / order.tokens_per_step if train.tokens else decided(train.epochs) * order.steps_per_epoch
    return max(1, math.ceil(round(exact, 6)))
