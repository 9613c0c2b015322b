"""What Hugging Face's libraries make of texts and chats, and tokenizers in GGUF files."""

import json
import re

import gguf
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

IGNORED = -100
ENDS_OF_TURNS = ("<|im_end|>", "<|eot_id|>")
HEADING = re.compile(r"<\|im_start\|>assistant\n|assistant<\|end_header_id\|>\n\n")
# Ferry leaves the day out, so a template that asks for it takes its own.
DATE = "26 Jul 2024"


class Reference:
    def __init__(self, folder):
        self.folder = folder
        self.plain = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.literal = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.literal.encode_special_tokens = True
        self.chats = PreTrainedTokenizerFast.from_pretrained(folder)

    def ids(self, text, bare=False, literal=False):
        tokenizer = self.literal if literal else self.plain
        return tokenizer.encode(text, add_special_tokens=not bare).ids

    def chat(self, messages):
        """The ids and labels of a chat whose messages spell no special token."""
        text = self.chats.apply_chat_template(messages, tokenize=False, date_string=DATE)
        end = next(end for end in ENDS_OF_TURNS if end in text)
        spans = [
            (heading.end(), text.index(end, heading.end()) + len(end))
            for heading in HEADING.finditer(text)
        ]
        encoding = self.plain.encode(text, add_special_tokens=False)
        labels = [
            token if any(first < stop and start < last for start, stop in spans) else IGNORED
            for token, (first, last) in zip(encoding.ids, encoding.offsets, strict=True)
        ]
        return encoding.ids, labels

    def write_gguf(self, path, pre_tokenizer):
        """As llama.cpp's converter does, with no tensors."""
        added = self.plain.get_added_tokens_decoder()
        tokens = [self.plain.id_to_token(index) for index in range(self.plain.get_vocab_size())]
        types = [gguf.TokenType.NORMAL] * len(tokens)
        for index, token in added.items():
            types[index] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre_tokenizer)
        writer.add_token_list([*tokens, "[PAD]"])
        writer.add_token_types([*types, gguf.TokenType.UNUSED])
        gguf.SpecialVocab(self.folder, load_merges=True).add_to_gguf(writer, quiet=True)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
