"""AdamW with 8-bit state, from bitsandbytes. Imported only by a recipe that asks for it."""

from typing import Any

from bitsandbytes.optim import AdamW8bit


class EightBitAdamW(AdamW8bit):
    def get_config(self, gindex: int, pindex: int, group: dict[str, Any]) -> dict[str, Any]:
        # Embeddings keep 32-bit state: in a block with frequent tokens, a rare one's moments would round to zero.
        return super().get_config(gindex, pindex, group) | ({"optim_bits": 32} if group["is_embedding"] else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for state in state_dict["state"].values():
            state["step"] = int(state["step"])  # a checkpoint holds only tensors
        super().load_state_dict(state_dict)
