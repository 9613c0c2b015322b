# make install     everything, under DESTDIR and PREFIX. docs/install.md has the layout.
# make uninstall   removes it again
#
# Nothing that is built depends on PREFIX, so it may differ from one call of make to the next.

PREFIX ?= /usr/local
INSTALL ?= install

# The shell gets the folders from the environment, so that they may hold any character.
install install-headers uninstall: export INSTALL_PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
install install-headers uninstall: export INSTALL_STAGE := $(DESTDIR)
INSTALL_ROOT := "$$INSTALL_STAGE$$INSTALL_PREFIX"

# The time of the last commit. Every file in a source archive has that time.
SOURCE_DATE_EPOCH ?= $(or $(shell test -e .git && git log -1 --format=%ct 2>/dev/null), \
	$(shell date -r LICENSE +%s))
FILL_IN = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@SONAME@|$(SONAME)|' \
	-e 's|@LIBS@|$(strip $(LIBFERRY_LIBS) -pthread)|' \
	-e "s|@DATE@|$$(date -u -d @$(strip $(SOURCE_DATE_EPOCH)) +%F)|"

PKG_CONFIG_FILE := $(BUILD)/packaging/ferry.pc
CMAKE_FILES := $(patsubst %,$(BUILD)/packaging/ferry-%.cmake,config config-version)
MAN_PAGE := $(BUILD)/packaging/ferry.1
COMPLETION := $(BUILD)/packaging/ferry
PACKAGING_FILES := $(PKG_CONFIG_FILE) $(CMAKE_FILES) $(MAN_PAGE) $(COMPLETION)
all: $(PACKAGING_FILES)

$(PKG_CONFIG_FILE) $(CMAKE_FILES): $(BUILD)/%: %.in $(VERSION_HEADER) mk/flags.mk
	@mkdir -p $(@D)
	@$(FILL_IN) $< >$@

$(COMPLETION): packaging/completion.bash
	@mkdir -p $(@D)
	@cp $< $@

$(MAN_PAGE): packaging/ferry.1.in packaging/help.sh packaging/man.awk $(BUILD)/ferry
	@mkdir -p $(@D)
	@echo "  GEN  $@"
	@if $(BUILD)/ferry --version >/dev/null 2>&1; then \
		packaging/help.sh $(BUILD)/ferry >$@.table && \
		awk -f packaging/man.awk $@.table $< >$@.in && $(FILL_IN) $@.in >$@; \
	else \
		echo "The man page is left out: it is made by running ferry, which does not run here."; \
	fi

# Calls $(1) with a mode, some files and their folder, for each kind of file. $(2) is the plugins.
define for_each_installed
	$(call $(1),755,$(BUILD)/ferry,bin)
	$(call $(1),644,$(HEADERS),include/ferry)
	$(call $(1),755,$(SHARED_LIBRARY),lib)
	$(call $(1),644,$(BUILD)/libferry.a,lib)
	$(call $(1),755,$(2),lib/ferry-plugins)
	$(call $(1),644,$(PKG_CONFIG_FILE),lib/pkgconfig)
	$(call $(1),644,$(CMAKE_FILES),lib/cmake/ferry)
	$(call $(1),644,$(COMPLETION),share/bash-completion/completions)
	$(call $(1),644,README.md CHANGELOG.md LICENSE NOTICE,share/doc/ferry)
	$(call $(1),644,$(wildcard docs/*.*),share/doc/ferry/docs)
	$(call $(1),644,$(wildcard examples/*.c examples/*.jsonl),share/doc/ferry/examples)
	$(call $(1),644,$(wildcard examples/custom/*.c),share/doc/ferry/examples/custom)
	$(call $(1),644,$(wildcard examples/plugin/*.[ch]) examples/plugin/Makefile,share/doc/ferry/examples/plugin)
	$(call $(1),644,$(wildcard models/*.[ch]),share/doc/ferry/models)
	$(call $(1),644,models/language/decoder.c,share/doc/ferry/models/language)
endef
# With -D, unlike -d, a folder that exists keeps its mode.
put_files = @$(INSTALL) -D -m $(1) -t $(INSTALL_ROOT)/$(3) $(2)
remove_files = @rm -f $(addprefix $(INSTALL_ROOT)/$(3)/,$(notdir $(2)))

# Also those that this machine could not build today. devices/gpu is code that two of them share.
EVERY_PLUGIN = $(patsubst devices/%/,%.so, \
	$(filter-out devices/gpu/ $(dir $(LIBRARY_SOURCES)),$(wildcard devices/*/)))
OWN_FOLDERS := include/ferry lib/ferry-plugins lib/cmake/ferry \
	$(addprefix share/doc/ferry/,docs examples/custom examples/plugin examples models/language models include) share/doc/ferry

.PHONY: install install-headers uninstall
# The static library is told where its plugins are: see base/plugin_files.c. A man page that is left
# out is not made, so only the shell can tell whether it is there.
install: check-libraries $(BUILD)/ferry $(BUILD)/libferry.so $(BUILD)/libferry.a $$(PLUGINS) \
		$(PACKAGING_FILES)
	$(call for_each_installed,put_files,$(PLUGINS))
	@test ! -f $(MAN_PAGE) || $(INSTALL) -D -m 644 -t $(INSTALL_ROOT)/share/man/man1 $(MAN_PAGE)
	@ln -sf $(notdir $(SHARED_LIBRARY)) $(INSTALL_ROOT)/lib/$(SONAME)
	@ln -sf $(SONAME) $(INSTALL_ROOT)/lib/libferry.so
	@$(INSTALL) -d $(INSTALL_ROOT)/share/doc/ferry/include
	@ln -sfn ../../../../include/ferry $(INSTALL_ROOT)/share/doc/ferry/include/ferry
	@folder=$$(mktemp) && trap 'rm -f "$$folder"' EXIT && \
		printf '%s/lib' "$$INSTALL_PREFIX" >"$$folder" && truncate -s 4096 "$$folder" && \
		$(OBJCOPY) -D --update-section .ferry_installed_in="$$folder" $(INSTALL_ROOT)/lib/libferry.a
	@echo Installed Ferry $(VERSION) in $(INSTALL_ROOT)

# All that a plugin builds against.
install-headers:
	$(call put_files,644,$(HEADERS),include/ferry)

uninstall:
	$(call for_each_installed,remove_files,$(EVERY_PLUGIN))
	$(call remove_files,,$(MAN_PAGE),share/man/man1)
	$(call remove_files,,$(SONAME) libferry.so,lib)
	$(call remove_files,,ferry,share/doc/ferry/include)
	@for folder in $(addprefix $(INSTALL_ROOT)/,$(OWN_FOLDERS)); do \
		test ! -d "$$folder" || rmdir --ignore-fail-on-non-empty "$$folder" || exit 1; done
	@echo Removed Ferry from $(INSTALL_ROOT)
