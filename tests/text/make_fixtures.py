"""Writes tests/data/text: a tiny tokenizer of each kind, and what Hugging Face makes of some rows.

Usage: python tests/text/make_fixtures.py
"""

import json
from pathlib import Path

from jinja2 import Environment
from reference import Reference, write_lines
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

FOLDER = Path(__file__).parent.parent / "data" / "text"
# By the name of each in GGUF files.
KINDS = {"gpt2": "gpt-2", "smollm": "smollm", "llama3": "llama-bpe", "qwen2": "qwen2"}
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

TEXTS = [
    "",
    "The ferry's late, and we'll wait. THEY'RE here; it'\u017f odd.",
    "Pay 1234567 for  12 tickets, or \u0663\u0664 and \xbd.",
    "one\n\n  two \r\n\tthree   \n   ",
    "a\x00b\x04c\x1c\x85\xa0\u180e\u2028\u3000  d",
    "cafe\u0301 caf\xe9 \u212b q\u0307\u0323 \u0958 \u1112\u1161\u11ab \uac00\u11a7",
    "a\u0345\u1ac3\u0323 \U00011935\U00011930",
    "a\U00031350 a\U0002ebf0 !\U00010d40 !\U00011de0",
    "\u6e21\u8239 \U0001f6a2\u200d!!! aaaaaaa",
    "<|endoftext|><|im_end|> <|eot_id|><|im_start|<tool> <tool>s x  <gap>  y",
    "ferryboat",
]

CHATS = [
    [("user", "When is the ferry?"), ("assistant", "At 12.")],
    [("system", " Be brief.\n"), ("user", "\x1cHi "), ("assistant", "\n\n cafe\u0301  ")],
    [("user", "a"), ("assistant", ""), ("user", "<tool>"), ("assistant", "\u0323"), ("user", "c")],
]

CHATML = (
    "{% for turn in messages %}{% if loop.first and turn['role'] != 'system' %}"
    "{{ '<|im_start|>system\nYou sell tickets<|im_end|>\n' }}{% endif %}"
    "{{'<|im_start|>' + turn['role'] + '\n' + turn['content'] + '<|im_end|>\n'}}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
CHATML_WITH_TOOLS = r"""{%- if tools %}
    {{- "Call {\"name\": {...}} from " ~ tools | tojson(indent=2) }}
{%- elif messages[0].role != "system" %}
    {{- '<|im_start|>system\nYou know the ferry\'s times.<|im_end|>\n' }}
{%- endif %}
{%- for turn in messages %}
    {%- if turn.role in ("system", "user") or (turn.role == "assistant" and not turn.tool_calls) %}
        {{- '<|im_start|>' + turn.role + '\n' + turn.content + '<|im_end|>\n' }}
    {%- else %}
        {{- '<|im_start|>user\n<tool>' + turn.content + '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
"""
LLAMA3 = r"""{{- bos_token }}
{%- if not date_string is defined %}
    {%- set date_string = strftime_now("%d %b %Y") if strftime_now is defined else "26 Jul 2024" %}
{%- endif %}
{#- There's always a first turn of the system's. #}
{%- set rules = "" %}
{%- if messages[0]['role'] == 'system' %}
    {%- set rules = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "<|start_header_id|>system<|end_header_id|>\n\nDay: " + date_string + "\n\n" + rules }}
{{- "<|eot_id|>" }}
{%- for turn in messages %}
    {%- if not (turn.role == 'tool' or 'tool_calls' in turn) %}
        {{- '<|start_header_id|>' + turn['role'] + '<|end_header_id|>\n\n' -}}
        {{ turn['content'] | trim + '<|eot_id|>' }}
    {%- else %}
        {{- raise_exception("No tools.") }}
    {%- endif %}
{%- endfor %}
"""

# Each shows some rules of Jinja.
TEMPLATES = [
    "a\n  {% if true %}\n b\n\t{% endif %}\nc\n",
    "a \r\n {%- if true -%} \r\n b {{- 'c' -}} {%+ endif +%}\n  {{ 'd' }}\n\n",
    "  {# it's {{ #}\nx {#- -#} y {% if false %}{{ '%}' ~ {'a': {'b': 1}} }}{% endif %}",
    r"""{{ 'a\n\\\'' "b\"}}" }}{{ 1 ~ true ~ none ~ missing }}""",
    "{{ 7 - 2 - 1 }} {{ -7 % 3 }} {{ 1 + 5 % 3 }} {{ 2 >= 2 }} {{ 2 < 2 }} {{ 1 == true }}",
    "{{ '' or 'a' }} {{ 'b' and 0 }} {{ not 1 == 2 and not none }} {{ true or missing.more }}",
    "{{ 'a' if false else 'b' if true else 'c' }}{{ 'd' if false }}",
    "{{ 1 in [2, 1] }} {{ 'a' not in ['a'] }} {{ [1, 2, 3][-1] }} {{ [1, 2, 3][1:] | length }}",
    "{{ x is defined }} {{ none is not none }} {{ 'a' is string }} {{ x | default('y') }}",
    "{{ ' a ' + ' b\n' | trim }}|{{ ' c '.strip() }}|{{ [4, 5] | first }}{{ [4, 5][:-1] | last }}",
    "{% set a = 1 %}{% for b in [1, 2] %}{% set a = a + b %}{{ a }}{% endfor %}{{ a }}",
    "{% set n = namespace(a=0) %}{% for b in [1, 2] %}{% set n.a = n.a + b %}{% endfor %}{{ n.a }}",
    "{% for a in [7, 8] %}{{ loop.index }}{{ loop.last }}{% else %}-{% endfor %}",
    "{% for a in [] %}x{% else %}y{% endfor %}{% macro m(a) %}z{% endmacro %}",
    "{% if 0 %}a{% elif 1 %}{% if 0 %}b{% else %}c{% endif %}{% elif 1 %}d{% else %}e{% endif %}",
]


def byte_level(use_regex):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def pre_tokenizer(kind):
    if kind == "gpt2":
        return byte_level(True)
    if kind == "smollm":
        return pre_tokenizers.Sequence([pre_tokenizers.Digits(True), byte_level(True)])
    split = pre_tokenizers.Split(Regex(WORDS % ("{1,3}" if kind == "llama3" else "")), "isolated")
    return pre_tokenizers.Sequence([split, byte_level(False)])


def learn_model(kind):
    """Its merges cross the ends of words, so that a word which is cut wrongly gives other ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level(False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=500, initial_alphabet=alphabet, max_token_length=4, show_progress=False
    )
    tokenizer.train_from_iterator([*TEXTS[:9], "\n\n\n"], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(merge) for merge in model["merges"]]
    tokens = [*model["vocab"], "ferryboat"]  # which no merge gives
    if kind == "smollm":  # it has no token for some bytes
        tokens = [token for token in tokens if "\u0104" not in token]
        merges = [merge for merge in merges if "\u0104" not in "".join(merge)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return models.BPE(vocabulary, merges, ignore_merges=kind == "llama3")


def write_tokenizer(kind, folder):
    tokenizer = Tokenizer(learn_model(kind))
    tokenizer.pre_tokenizer = pre_tokenizer(kind)
    settings = {"eos_token": "<|endoftext|>"}
    if kind == "gpt2":
        tokenizer.add_special_tokens([AddedToken("<|endoftext|>", normalized=True)])
        tokenizer.add_tokens([AddedToken("<gap>", lstrip=True, rstrip=True)])
        tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    elif kind == "llama3":
        start = "<|begin_of_text|>"
        tokenizer.add_special_tokens(
            [start, "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
        )
        around = processors.TemplateProcessing(
            f"{start} $A",
            f"{start} $A $B:1",
            special_tokens=[(start, tokenizer.token_to_id(start))],
        )
        tokenizer.post_processor = processors.Sequence(
            [processors.ByteLevel(trim_offsets=False), around]
        )
        settings = {"bos_token": start, "eos_token": "<|eot_id|>"}
        (folder / "chat_template.jinja").write_text(LLAMA3)
    else:
        tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<tool>", "<tool>s")])
        template = CHATML if kind == "smollm" else CHATML_WITH_TOOLS
        settings = {"eos_token": "<|im_end|>", "chat_template": template}
        if kind == "qwen2":
            tokenizer.normalizer = normalizers.NFC()
    file = json.loads(tokenizer.to_str())
    if kind in ("gpt2", "smollm"):  # as older files have them
        file["model"]["merges"] = [" ".join(merge) for merge in file["model"]["merges"]]
    write_lines(folder / "tokenizer.json", [file])
    write_lines(folder / "tokenizer_config.json", [settings])


def main():
    chats = [[{"role": role, "content": words} for role, words in chat] for chat in CHATS]
    FOLDER.mkdir(exist_ok=True)
    write_lines(FOLDER / "chats.jsonl", [{"messages": chat} for chat in chats])
    jinja = Environment(trim_blocks=True, lstrip_blocks=True)
    pairs = [(template, jinja.from_string(template).render()) for template in TEMPLATES]
    write_lines(FOLDER / "templates.jsonl", pairs)
    for kind, name in KINDS.items():
        folder = FOLDER / kind
        folder.mkdir(exist_ok=True)
        write_tokenizer(kind, folder)
        reference = Reference(folder)
        rows = [
            {"text": text, "ids": reference.ids(text), "literal": reference.ids(text, True, True)}
            for text in TEXTS
        ]
        write_lines(folder / "texts.jsonl", rows)
        if kind != "gpt2":
            reference.write_gguf(folder / "tokenizer.gguf", name)
            rows = [{"input_ids": ids, "labels": to} for ids, to in map(reference.chat, chats)]
            write_lines(folder / "chats.jsonl", rows)


if __name__ == "__main__":
    main()
