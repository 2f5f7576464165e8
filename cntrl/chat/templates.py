"""A local model's chat template and end tokens."""

import re
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from cntrl.chat.control_tokens import escape_control_tokens
from cntrl.chat.records import ChatRequest
from cntrl.common.errors import InputError
from cntrl.engine.hub import translate_load_errors


class ChatTemplate:
    def __init__(self, model: str) -> None:
        """Load the tokenizer of the hub name or directory `model`, which must have a chat template."""
        from transformers import AutoConfig, AutoTokenizer, GenerationConfig

        with translate_load_errors(model):
            AutoConfig.from_pretrained(model)  # downloads the current revision, which `find_cached_revision` returns
            self._model, self._tokenizer = model, AutoTokenizer.from_pretrained(model)
        if not self._tokenizer.chat_template:
            raise InputError(f"chat:{model} has no chat template. Give an instruction-tuned model.")
        end_ids: Any = None
        with suppress(OSError):  # generation_config.json is optional
            end_ids = GenerationConfig.from_pretrained(model).eos_token_id
        end_ids = [self._tokenizer.eos_token_id, *(end_ids if isinstance(end_ids, list) else [end_ids])]
        self.end_token_ids: set[int] = {token_id for token_id in end_ids if token_id is not None}
        added_tokens = self._tokenizer.added_tokens_decoder.values()
        control_tokens = [re.escape(token.content) for token in added_tokens if token.special]
        self._control_pattern = re.compile("|".join(control_tokens) or "(?!)")

    def encode_request(self, request: ChatRequest) -> list[int]:
        """A request that needs a direct answer quotes untrusted text, whose control tokens are escaped."""
        messages, options = [dict(message) for message in request.messages], {}
        if request.choices or not request.allows_reasoning:
            options["enable_thinking"] = False
            for message in messages:
                message["content"] = escape_control_tokens(message["content"], self._control_pattern)
        try:
            text = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)
        except TemplateError as error:
            raise InputError(f"The chat template of {self._model} rejects a prompt's messages: {error}") from error
        return self.encode_text(text)

    def encode_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def find_tokens(self, pattern: re.Pattern[str]) -> list[int]:
        """Return the ids of the tokens whose text contains `pattern`."""
        texts = self._tokenizer.batch_decode([[token_id] for token_id in range(len(self._tokenizer))])
        return [token_id for token_id, text in enumerate(texts) if pattern.search(text)]

    def decode_tokens(self, tokens: list[int]) -> str:
        text_tokens = [token for token in tokens if token not in self.end_token_ids]
        return self._tokenizer.decode(text_tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
