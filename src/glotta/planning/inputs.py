"""What a job reads from disk: its model's files, its tokenizer and its data. Each process opens these for itself."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from glotta.console import log
from glotta.data import Corpus, Epochs, Mixture, Order, load_corpus, source_kinds
from glotta.distillation import Distillation, Teacher
from glotta.errors import UserError
from glotta.evaluation import TaskOptions, read_choices
from glotta.evaluation.tasks.choice import EncodedQuestions, Opening
from glotta.inference.language_model import LanguageModel
from glotta.model import Model, ModelSpec, build_skeleton, context_length
from glotta.objectives import OBJECTIVES, Objective
from glotta.planning.defaults import Choices
from glotta.planning.model_spec import ModelSource, require_trainable
from glotta.recipe import Data, Recipe, Source
from glotta.storage import fingerprint
from glotta.tokenizer import RunTokenizer, leading_ids, load_tokenizer, prepare_tokenizer, start_id_of


@dataclass(frozen=True)
class Inputs:
    model: ModelSpec
    skeleton: Model  # the model on the meta device
    tokenizer: RunTokenizer
    objective: Objective
    corpus: Corpus
    order: Order
    seed: int
    batch_size: int
    max_length: int
    tests: dict[str, EncodedQuestions]  # the recipe's eval, by the name of its data

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the contents that a resume must find unchanged. A base's weights are fetched to hash them."""
        return {
            "model.base" if self.model.base else "model.config": self.model.source.fingerprint(),
            "the tokenizer": self.tokenizer.encoder.vocabulary_fingerprint,
            "the chat template": fingerprint(self.tokenizer.tokenizer.chat_template),
            **self.corpus.fingerprints(),
            **self.objective.fingerprints(),
        }


class InputReader:
    """Opens a recipe's inputs in two stages, so that all quick checks can come before the data is tokenized."""

    def __init__(self, recipe: Recipe) -> None:
        """Reads only the start of each source and the model's configuration."""
        self._recipe = recipe
        self.objective = OBJECTIVES[recipe.train.objective]
        self._kinds = source_kinds(recipe.data, self.objective.name, self.objective.record_kind)
        self.has_chats = set(self._kinds.values()) != {"text"}
        self._refuse_unused_keys()
        options = TaskOptions(
            skip_bad_records=recipe.data.on_bad_record == "skip", alternative="set data.on_bad_record=skip"
        )
        self._tests = {each.data.label: read_choices(each.task, each.data, options) for each in recipe.eval}
        self.source = ModelSource(recipe, self.objective.task)

    def open(self, choices: Choices, now: datetime) -> Inputs:
        """Prepares the tokenizer, fits the model to it, and tokenizes the data. `now` is the chat template's clock."""
        recipe, train = self._recipe, self._recipe.train
        max_length = choices.choose("data.max_length", self.source.default_max_length)
        tokenizer = self._tokenizer(now)
        model = self.source.spec(tokenizer, choices, keeps_dropout=self.objective.keeps_dropout)
        require_trainable(skeleton := build_skeleton(model, tokenizer), model, train, tokenizer)
        options = {key: choices.choose(f"train.{key}", default) for key, default in self.objective.options.items()}
        objective = self.objective(tokenizer, **options)
        tests = self._encoded_tests(tokenizer)
        teachers = self._teachers(choices["train.device"])
        corpus = self._corpus(choices, tokenizer, teachers, objective.window_margin)
        if teachers:
            objective = Distillation(_taught_sources(recipe.data, corpus, teachers))
        if weights := [source.weight for source in recipe.data.train if source.weight is not None]:
            order: Order = Mixture(corpus.train, weights, train.batch_size, recipe.seed)
        else:
            order = Epochs(corpus.train, train.batch_size, recipe.seed)
        return Inputs(
            model, skeleton, tokenizer, objective, corpus, order, recipe.seed, train.batch_size, max_length, tests
        )

    def _encoded_tests(self, tokenizer: RunTokenizer) -> dict[str, EncodedQuestions]:
        opening = Opening(leading_ids(tokenizer.tokenizer), start_id_of(tokenizer.tokenizer) or 0)
        encode = partial(
            EncodedQuestions.of, encoder=tokenizer.encoder, opening=opening, context=context_length(self.source.config)
        )
        return {name: encode(data, model="the model") for name, data in self._tests.items()}

    def _refuse_unused_keys(self) -> None:
        data = self._recipe.data
        if self.objective.task == "masked" and data.template:
            problem = f"data.template is for chat models, and train.objective={self.objective.name} makes none."
            raise UserError(problem, "Remove the key.")
        for key in () if self.has_chats else ("loss_on", "system_prompt", "preamble", "template_args"):
            if getattr(data, key) != Data.model_fields[key].default:
                problem = f"data.{key} is for conversations, and the data holds only documents."
                raise UserError(problem, "Remove the key.")

    def _tokenizer(self, now: datetime) -> RunTokenizer:
        source = self.source
        tokenizer = load_tokenizer(source.tokenizer_name, trust_remote_code=source.trust.remote_code)
        if self.objective.task == "masked" and tokenizer.mask_token is None:
            raise UserError(
                f"{source.tokenizer_name} has no mask token, which train.objective={self.objective.name} needs.",
                "Make a tokenizer with `glotta tokenizer train --kind wordpiece`.",
            )
        return prepare_tokenizer(
            tokenizer,
            source.config,
            self._recipe.data,
            has_chats=self.has_chats,
            from_scratch=source.base is None,
            now=now,
            trust_remote_code=source.trust.remote_code,
        )

    def _teachers(self, device: str) -> dict[str, Teacher]:
        """Each is quantized as the model is, so that a base which teaches itself starts at no loss, and fits."""
        names, teachers = (source.teacher for source in self._recipe.data.sources if source.teacher), {}
        for name in dict.fromkeys(names):
            try:
                model = LanguageModel(name, self.source.trust, device=device, quantize=self._recipe.model.quantize)
            except UserError as error:
                raise UserError(f"The teacher cannot be opened: {error.problem}", error.remedy) from None
            teachers[name] = Teacher(model)
        return teachers

    def _corpus(self, choices: Choices, tokenizer: RunTokenizer, teachers: dict[str, Teacher], margin: int) -> Corpus:
        def tokenizer_for(source: Source) -> RunTokenizer:
            has_chats = self._kinds[source.model_dump_json()] != "text"
            return (
                teachers[source.teacher].tokenizer_for(tokenizer, has_chats=has_chats) if source.teacher else tokenizer
            )

        data = self._recipe.data
        validation = choices["data.validation"] if data.validation == "auto" else data.validation
        data = data.model_copy(update={"max_length": choices["data.max_length"], "validation": validation})
        tokenizers = {source.model_dump_json(): tokenizer_for(source) for source in data.sources}  # refusals come first
        corpus = load_corpus(
            data, self._kinds, lambda source: tokenizers[source.model_dump_json()], self._recipe.seed, margin=margin
        )
        choices.choose("data.validation", corpus.held_out)
        for shim in tokenizer.shims_for(corpus.features):
            log.info("To suit the chat template, %s. The saved template does the same.", shim.effect)
        if self._recipe.checkpoint.keep_best and not corpus.validation:
            problem = "checkpoint.keep_best needs validation, and this little data gets none."
            raise UserError(problem, "Set data.validation.")
        return corpus


def _taught_sources(data: Data, corpus: Corpus, teachers: dict[str, Teacher]) -> dict[str, tuple[Teacher, float]]:
    """The teacher and the loss's weight of each source that has one, by its name. What is held out keeps the name."""
    loaded = corpus.train + (corpus.validation if isinstance(data.validation, list) else [])
    found: dict[str, tuple[Teacher, float] | None] = {}
    for source, examples in zip(data.sources, loaded, strict=True):
        taught = (teachers[source.teacher], source.teacher_weight or 1.0) if source.teacher else None
        if found.setdefault(examples.name, taught) != taught:
            problem = f"Two sources are named {examples.name}, and differ in their teacher."
            raise UserError(problem, "Give one a name of its own.")
        if taught:
            taught[0].require_room(examples.longest)
    return {name: taught for name, taught in found.items() if taught}
