"""Every spelling of a record that glotta reads, as data. Another trainer's spelling is one more name or line here.

Keys are in lower case. Where several could apply, the first wins.
"""

# A record is recognised by these keys, in this order. Chats often carry a rendered copy of themselves as "text", so a
# document comes after them.
PAIRS = (
    ("chosen", "rejected"),
    ("messages", "rejected_response"),  # ms-swift
    ("messages", "rejected_messages"),
    ("response", "rejected_response"),
)
TURNS = ("messages", "conversations")
EXCHANGES = (
    ("instruction", "output"),
    ("prompt", "completion"),
    ("question", "answer"),
    ("instruction", "response"),
    ("prompt", "response"),
    ("question", "response"),
    ("prompt", "output"),
    ("question", "output"),
)

# These come after a document, whose metadata may well have such keys.
OTHER_PAIRS = (
    ("chosen_messages", "rejected_messages"),  # LLaMA-Factory
    ("chosen_response", "rejected_response"),  # axolotl
    ("preferred_output", "non_preferred_output"),  # OpenAI
)
OTHER_TURNS = ("conversation", "chat", "dialog", "dialogue", "items")
OTHER_EXCHANGES = (
    ("instruction", "answer"),
    ("instruction", "completion"),
    ("prompt", "answer"),
    ("question", "completion"),
    ("query", "response"),  # ms-swift
    ("query", "answer"),
    ("query", "output"),
    ("input", "output"),  # xtuner
    ("input", "response"),
    ("inputs", "targets"),  # FLAN, Aya
    ("problem", "solution"),
    ("human", "assistant"),
    ("user", "assistant"),
)
MAY_BE_BLANK = ("rejected_response", "rejected_messages")  # without them, the rest is a conversation
SEGMENTS = "segments"  # axolotl's text with no template

# Beside those keys
SYSTEM = ("system", "system_prompt")
SYSTEM_OF_A_REQUEST = {"input": "instructions"}  # OpenAI's Responses
TOOLS = ("tools", "functions")
BELOW_A_REQUEST = ("input", "context")
PROMPT_OF_A_PAIR = ("prompt", "instruction", "question", "conversations", "messages", "input", "query")
VERDICT = ("label", "kto_tag", "weight", "loss", "train")  # false or 0 leaves the record out, but see LEARN_IF_BOOLEAN
MEDIA = ("image", "images", "audio", "audios", "video", "videos")

# In a message
ROLE = ("role", "from")
CONTENT = ("content", "value")
REASONING = ("reasoning_content", "reasoning", "thinking")
CALLS = ("tool_calls", "function_call")
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "bot", "gpt", "chatgpt", "model"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "ipython", "tool_response"), "tool"),
}
# The content is a call. True if it belongs to the assistant's turn before it.
CALLING_ROLES = {"function_call": False, "tool_call": True}

# Whether a message, or a part of it, is learned. Each key gives the value that means yes.
LEARN = {
    **dict.fromkeys(("weight", "loss_weight", "loss_scale", "loss", "loss_mask", "step_loss_mask"), True),
    **dict.fromkeys(("compute_loss", "calculate_loss", "train", "training", "trainable", "learn"), True),
    "output_with_loss": True,  # xtuner
    "masked": False,  # torchtune
}
LEARN_IF_BOOLEAN = "label"  # any other value is a label of another sort
LEARN_BY_OFFSETS = ("train_detail", "training_detail")  # axolotl
LEARN_REASONING_BY_OFFSETS = ("reasoning_train_detail", "reasoning_training_detail")

# The types of a message's parts, and of the items in OpenAI's Responses form
PARTS = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("reasoning", "thinking", "reasoning_text", "summary_text"), "reasoning"),
    **dict.fromkeys(("tool_call", "tool_use", "function_call"), "call"),
    **dict.fromkeys(("tool_result", "function_call_output"), "result"),
    "redacted_thinking": "unreadable",
}
PART_BODY = ("text", "value", "thinking", "reasoning", "refusal", "content", "summary", "output")

# In a tool, a call and a result
PARAMETERS = ("parameters", "input_schema")
ARGUMENTS = ("arguments", "parameters", "input", "args")
CALL_ID = ("call_id", "id")
RESULT_ID = ("tool_call_id", "tool_use_id", "call_id")
