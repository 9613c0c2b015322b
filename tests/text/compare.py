"""Compares Ferry's ids with those of `tokenizers`, and its chats with those of `transformers`.

Usage: python tests/text/compare.py LIBFERRY TEXTS [MODEL_FOLDER ...]
"""

import ctypes
import itertools
import random
import shutil
import sys
import tempfile
import unicodedata
from pathlib import Path

from make_fixtures import FOLDER, KINDS, pre_tokenizer
from reference import IGNORED, Reference, write_lines
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

BARE, LITERAL = 1, 2
I32 = 5
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
MARKS = [c for c in CHARACTERS if unicodedata.category(c).startswith("M")]
COMPOSITES = [c for c in CHARACTERS if unicodedata.normalize("NFD", c) != c and c < "\uac00"]
POOLS = [
    "the ferry leaves at noon and returns Internationalization def __init__ x_1 ferryboat".split(),
    "'s 'T 'Re 've 'M 'LL 'd '\u017f ' \u2019s . , !? ... -- ({[ <| |> # // => \\ \" $".split(),
    [" ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "    ", " \n "],
    [c for c in CHARACTERS if c.isspace()] + list("\0\x04\x7f\xad\u180e\u200b\u200d\ufeff"),
    ["0", "7", "42", "123", "2024", "3.14159", *"\u0663\xb2\xbd\u2167\uff11"],
    [chr(code) for code in (*range(0x80, 0x500), *range(0x900, 0xE80), *range(0x3041, 0x3100))],
    [chr(code) for code in (*range(0x1100, 0x1200), *range(0xAC00, 0xAC60))],
    MARKS,
    MARKS[:112],
    COMPOSITES,
    [unicodedata.normalize("NFD", c) for c in COMPOSITES],
    CHARACTERS[:0x20000],
]


class Ferry:
    def __init__(self, path):
        self.library = ctypes.CDLL(sys.argv[1])
        self.error = ctypes.create_string_buffer(1024)
        self.tokenizer = ctypes.c_void_p()
        self.call("tokenizer_open", bytes(path), None, ctypes.byref(self.tokenizer))

    def call(self, name, *arguments):
        if getattr(self.library, f"ferry_{name}")(*arguments, self.error):
            sys.exit(self.error.raw[4:].split(b"\0")[0].decode())

    def ids(self, text, flags=0):
        data, ids, count = text.encode(), ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
        results = ctypes.byref(ids), ctypes.byref(count)
        size = ctypes.c_size_t(len(data))
        self.call("tokenizer_encode", self.tokenizer, data, size, flags, *results)
        return ids[: count.value]

    def rows(self, path, expected):
        """The ids and the labels, where the rows have the shape of those that are expected."""
        array, count, length = ctypes.c_void_p(), len(expected), max(map(len, expected))
        self.call("text_open", bytes(path), self.tokenizer, None, None, ctypes.byref(array), None)
        self.library.ferry_array_labels.restype = ctypes.c_void_p
        for part in (array, ctypes.c_void_p(self.library.ferry_array_labels(array))):
            rows = (ctypes.c_int64 * count)(*range(count))
            data = (ctypes.c_int32 * (count * length))()
            sizes = ctypes.c_size_t(count), ctypes.c_size_t(ctypes.sizeof(data))
            self.call("array_read_rows", part, rows, sizes[0], I32, data, sizes[1])
            yield [data[row * length :][: len(ids)] for row, ids in enumerate(expected)]
        self.library.ferry_array_close(array)


def require_same(what, case, got, expected):
    if got != expected:
        sys.exit(f"{what}: {case!a}\n  Ferry: {got}\n  expected: {expected}")


def random_text(generator, spellings, most):
    pools = generator.sample([*POOLS, spellings], generator.randint(1, 5)) + POOLS[:3]
    count = generator.randint(0, most)
    return "".join(generator.choice(generator.choice(pools)) for _ in range(count))


def compare_texts(path, reference, count):
    generator, ferry = random.Random(1), Ferry(path)
    spellings = [token.content for token in reference.plain.get_added_tokens_decoder().values()]
    for index in range(count):
        text, flags = random_text(generator, spellings, 60), index % 4
        expected = reference.ids(text, bool(flags & BARE), bool(flags & LITERAL))
        require_same(path, text, ferry.ids(text, flags), expected)


def compare_chats(path, reference, count, scratch):
    generator, chats, expected = random.Random(2), [], []
    while len(chats) < count:
        roles = ["system"] * generator.randint(0, 1) + ["user", "assistant"] * 2
        roles = roles[: generator.randint(3, 5)]
        chat = [{"role": role, "content": random_text(generator, ["<tool>"], 8)} for role in roles]
        ids, labels = reference.chat(chat)
        chats.append(chat)
        expected.append((ids[:256], [*labels[1:256], IGNORED]))
        if set(expected[-1][1]) == {IGNORED}:
            del chats[-1], expected[-1]
    write_lines(scratch / "chats.jsonl", [{"messages": chat} for chat in chats])
    rows = Ferry(path).rows(scratch / "chats.jsonl", [ids for ids, _ in expected])
    for chat, got, wanted in zip(chats, zip(*rows, strict=True), expected, strict=True):
        require_same(path, chat, got, wanted)


def compare_characters(kind, scratch):
    """With merges that show whether each character joins a letter, a digit or a sign before it."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = list(itertools.product("a1!", alphabet))
    tokens = alphabet + ["".join(merge) for merge in merges]
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizer(kind)
    frames = ["a{}\n", "!{}\n", "1{}\n"]
    if kind == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
        frames = ["\u0345{}\u0334\n", "\uac00{}\n"]
    tokenizer.save(str(scratch / "tokenizer.json"))
    ferry = Ferry(scratch / "tokenizer.json")
    # The other planes have no letter, number or mark.
    characters = [c for c in CHARACTERS if c < "\U00034000" or "\U000e0000" <= c < "\U000e0200"]
    for start, frame in itertools.product(range(0, len(characters), 256), frames):
        texts = [frame.format(c) for c in characters[start : start + 256]]
        if ferry.ids("".join(texts)) != tokenizer.encode("".join(texts)).ids:
            for text in [*texts, "".join(texts)]:
                require_same(kind, text, ferry.ids(text), tokenizer.encode(text).ids)


def other_settings(scratch):
    """Folders of the tiny tokenizers with the settings that none of them has."""
    changes = [
        ("gpt2", '"add_prefix_space": false', '"add_prefix_space": true'),
        ("qwen2", '"add_prefix_space": false', '"add_prefix_space": true'),
        ("qwen2", '"normalized": false', '"normalized": true'),
        ("smollm", '"individual_digits": true', '"individual_digits": false'),
        ("llama3", '"Isolated", "invert": false', '"Removed", "invert": true'),
    ]
    for index, (kind, old, new) in enumerate(changes):
        path = shutil.copytree(FOLDER / kind, scratch / str(index)) / "tokenizer.json"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        (path.parent / "tokenizer.gguf").unlink(missing_ok=True)
        yield path.parent


def main(scratch):
    count = int(sys.argv[2])
    for kind in KINDS:
        compare_characters(kind, scratch)
    print("Each character is cut and composed alike.")
    tiny = [FOLDER / kind for kind in KINDS]
    for folder in [*tiny, *other_settings(scratch), *map(Path, sys.argv[3:])]:
        reference = Reference(folder)
        for path in [folder, *folder.glob("*.gguf")]:
            compare_texts(path, reference, count)
            chats = count // 10 if reference.chats.chat_template else 0
            if chats:
                compare_chats(path, reference, chats, scratch)
            print(f"{path}: {count} texts and {chats} chats agree.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
