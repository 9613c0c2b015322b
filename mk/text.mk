# Tokenizers. mk/flags.mk decides TOKENIZERS, since the list of libraries depends on it.
#
# make test-tokenizers   compares ids and chats with Hugging Face's. TEXTS=N sets how many random
#                        texts, and MODELS='FOLDER ...' adds real tokenizers. PYTHON=... names an
#                        interpreter with transformers and gguf; otherwise they are installed in the build.

# So that a change of TOKENIZERS links everything again.
TOKENIZERS_STAMP := $(BUILD)/objects/tokenizers-$(TOKENIZERS).stamp
$(call objects_of,formats/text/tokenizer.c tests/test_text.c) $(BUILD)/packaging/ferry.pc \
	$(BUILD)/packaging/ferry-config.cmake: $(TOKENIZERS_STAMP)
$(TOKENIZERS_STAMP): $(if $(wildcard $(TOKENIZERS_STAMP)),,tokenizers-changed)
	@mkdir -p $(@D) && rm -f $(@D)/tokenizers-*.stamp && touch $@
.PHONY: tokenizers-changed

$(call objects_of,tests/test_text.c): FERRY_CPPFLAGS += -DHAS_PCRE2=$(if $(TEXT_LIBRARIES),1,0)
tidy/tests/test_text.c: TIDY_FLAGS += -DHAS_PCRE2=1

TEXTS ?= 1000
TOKENIZER_PEERS := $(BUILD)/tokenizer-peers

.PHONY: test-tokenizers
test-tokenizers: $(BUILD)/libferry.so $(if $(PYTHON),,$(TOKENIZER_PEERS)/installed)
	@$(or $(PYTHON),$(TOKENIZER_PEERS)/bin/python) -B tests/text/compare.py $< $(TEXTS) $(MODELS)

$(TOKENIZER_PEERS)/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile 'tokenizers==0.23.*' 'transformers==5.*' gguf jinja2
	@touch $@

FUZZ_SEEDS_tokenizer := $(addprefix tests/data/text/,llama3 qwen2 smollm)
FUZZ_SEEDS_chat_template := tests/data/text/llama3
