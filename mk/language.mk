# The tests of language models that go beyond `make test`.

FUZZ_SEEDS_language := tests/data/language
