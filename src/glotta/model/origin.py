"""Where a run's model comes from, a base or a blueprint, as far as that is known without loading weights."""

from dataclasses import dataclass, replace
from pathlib import Path

from transformers import PreTrainedConfig

from glotta.console import log
from glotta.errors import UserError
from glotta.model.config import Task, context_length, load_config, require_task
from glotta.model.loading import Trust
from glotta.model.scratch import Blueprint
from glotta.recipe import Recipe
from glotta.runs.fingerprint import fingerprint
from glotta.runs.models import ModelFiles, locate_folder, locate_model
from glotta.tokenizer.loading import load_tokenizer
from glotta.tokenizer.prepare import RunTokenizer


@dataclass(frozen=True)
class Origin:
    source: ModelFiles | Blueprint
    config: PreTrainedConfig
    task: Task
    tokenizer_name: str
    trust: Trust

    @classmethod
    def of(cls, recipe: Recipe) -> "Origin":
        model, trust = recipe.model, Trust.of(recipe.model)
        task: Task = "masked" if recipe.train.objective == "masked" else "causal"
        tokenizer = locate_folder(model.tokenizer)[0] if model.tokenizer else None
        if model.base:
            files = locate_model(model.base)
            config = load_config(files, trust_remote_code=trust.remote_code)
            require_task(config, task, files.name)
            return cls(files, config, task, tokenizer or files.tokenizer_name, trust)
        blueprint = Blueprint.of(model)
        require_task(config := blueprint.config(), task, "model.architecture")
        return cls(blueprint, config, task, tokenizer or _tokenizer_beside(model.config), trust)

    @property
    def adapter(self) -> ModelFiles | None:
        return self.source if isinstance(self.source, ModelFiles) and self.source.base else None

    def fitted(self, tokenizer: RunTokenizer, max_length: int) -> "Origin":
        """Checked against the run's tokenizer and length. A model from scratch is made to fit them."""
        config = self.config
        if isinstance(self.source, Blueprint):
            config = self.source.fitted(tokenizer.tokenizer, tokenizer.encoder.size, max_length)
        elif self.tokenizer_name != self.source.tokenizer_name:
            self._require_same_meanings(tokenizer, self.source)
        limit = context_length(config)
        if limit and max_length > limit:
            if getattr(config.get_text_config(), "rope_parameters", None) is None:
                raise UserError(f"data.max_length is {max_length}, and the model has {limit} positions.\nLower it.")
            log.warning("data.max_length is %d, beyond the %d positions that the model is made for.", max_length, limit)
        return replace(self, config=config)

    def fingerprints(self) -> dict[str, str]:
        """Fetches a base's weights."""
        if isinstance(self.source, Blueprint):
            return {"model.config": fingerprint(self.source.architecture, self.source.fields)}
        return {"model.base": self.source.fingerprint(allow_pickle=self.trust.pickle)}

    def _require_same_meanings(self, tokenizer: RunTokenizer, base: ModelFiles) -> None:
        """Old embeddings under other ids would be noise."""
        try:
            own = load_tokenizer(base.tokenizer_name, trust_remote_code=self.trust.remote_code).get_vocab()
        except UserError:
            return  # the base has no tokenizer, which is why one is given
        given = {id_: token for token, id_ in tokenizer.tokenizer.get_vocab().items()}
        moved = sum(given.get(id_, token) != token for token, id_ in own.items())
        if moved > len(own) / 20:
            raise UserError(
                f"model.tokenizer gives other meanings to {moved:,} of the base's {len(own):,} token ids, which its "
                "embeddings do not know.\nUse the base's tokenizer, or one that only adds to it, or start from scratch."
            )
        if moved:
            log.warning("model.tokenizer gives other meanings to %d of the base's token ids.", moved)


def _tokenizer_beside(config: object) -> str:
    if isinstance(config, str):
        folder = Path(config) if Path(config).is_dir() else Path(config).parent
        if (folder / "tokenizer.json").exists():
            return str(folder)
    raise UserError(
        "A model from scratch needs model.tokenizer.\n"
        "Make one with `glotta tokenizer train FILES --vocab-size N --output DIR`, or name any model's."
    )
