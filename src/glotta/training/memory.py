"""How much memory a job takes on each device, from the model's shape alone."""

from dataclasses import dataclass

from glotta.model.layers import layers_of
from glotta.model.loading import Model
from glotta.model.quantization import BYTES_PER_WEIGHT, quantizable
from glotta.parallel.hardware import DTYPES
from glotta.recipe import Recipe


@dataclass(frozen=True)
class Footprint:
    """In bytes, for the whole model."""

    weights: int
    gradients: int
    optimizer: int
    per_token_and_layer: int  # activations
    per_checkpoint: int  # the same, for a layer that is recomputed
    layers: int

    def state(self, recipe: Recipe, processes: int) -> int:
        """The weights, gradients and optimizer state that one process holds."""
        train = recipe.train
        stage = train.deepspeed.stage if train.deepspeed else 3 if train.strategy == "fsdp" else 0
        parts = (self.optimizer, self.gradients, self.weights)
        return sum(part // (processes if stage > index else 1) for index, part in enumerate(parts))

    def per_token(self, *, checkpointing: bool) -> int:
        if checkpointing:
            return self.layers * self.per_checkpoint + 2 * self.per_token_and_layer
        return self.layers * self.per_token_and_layer


def footprint(recipe: Recipe, skeleton: Model) -> Footprint:
    weights = sum(weight.nbytes for weight in skeleton.parameters())
    if kind := recipe.model.quantize:
        packed = [linear.weight for layer in layers_of(skeleton) for linear in quantizable(layer).values()]
        weights += int(sum(weight.numel() * BYTES_PER_WEIGHT[kind] - weight.nbytes for weight in packed))
    trained = sum(weight.numel() for weight in skeleton.parameters() if weight.requires_grad)
    config = skeleton.config.get_text_config()
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    return Footprint(
        weights,
        gradients=4 * trained,
        optimizer=(2 if recipe.train.optimizer.endswith("8bit") else 8) * trained,
        per_token_and_layer=(12 * config.hidden_size + 4 * inner) * DTYPES[recipe.train.precision].itemsize,
        per_checkpoint=4 * config.hidden_size,
        layers=config.num_hidden_layers,
    )
