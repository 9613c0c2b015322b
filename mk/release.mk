# make dist           the source archive, whose bytes depend on the commit alone
# make deb            a Debian package, built from that archive
# make test-install   each way to install, as a user meets it

RELEASE := ferry-$(VERSION)
ARCHIVE := $(BUILD)/$(RELEASE).tar.gz

# The files that git tracks or, in an unpacked archive, all that a build did not make.
LIST_SOURCES = if test -e .git; then git ls-files -z; else \
	find . \( -path ./build -o -samefile $(BUILD) -o -name __pycache__ -o -name '.*_cache' \) \
	-prune -o ! -type d -printf '%P\0'; fi

.PHONY: dist deb test-install
dist:
	@mkdir -p $(BUILD)
	@$(LIST_SOURCES) >$(ARCHIVE).list
	@LC_ALL=C sort -z $(ARCHIVE).list | tar --create --file $(ARCHIVE) --format=gnu \
		--use-compress-program='gzip -9n' --transform='s|^|$(RELEASE)/|S' --hard-dereference \
		--mtime=@$(strip $(SOURCE_DATE_EPOCH)) --owner=0 --group=0 --numeric-owner \
		--mode=u=rwX,go=rX,a-s --null --files-from=- || { rm -f $(ARCHIVE); exit 1; }
	@rm $(ARCHIVE).list
	@echo "Made $(ARCHIVE)"

# With these the package gets every plugin. Its users need none of them.
DEB_PACKAGES = $(filter-out gcc libc6-dev,$(BUILD_PACKAGES)) opencl-c-headers libclblast-dev \
	$(MPI_BUILD_PACKAGES)
DEB_TREE := $(BUILD)/deb/$(RELEASE)

# The caller's flags come after Debian's, which harden the code.
callers = $(if $(filter command environment,$(origin $(1))),$($(1)))
deb: export DEB_CFLAGS_APPEND += $(call callers,CFLAGS)
deb: export DEB_CPPFLAGS_APPEND += $(call callers,CPPFLAGS)
deb: export DEB_LDFLAGS_APPEND += $(call callers,LDFLAGS)
deb: dist
	@tools/packages build-essential debhelper $(DEB_PACKAGES)
	@rm -rf $(BUILD)/deb && mkdir $(BUILD)/deb && tar -xf $(ARCHIVE) -C $(BUILD)/deb
	@cd $(DEB_TREE) && packaging/debian/prepare.sh $(VERSION) $(DEB_PACKAGES) && \
		env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u CFLAGS -u CPPFLAGS -u LDFLAGS -u DESTDIR \
		dpkg-buildpackage --build=binary --no-sign
	@mv $(BUILD)/deb/ferry_*.deb $(BUILD)
	@echo Made $(BUILD)/ferry_$(VERSION)_*.deb

test-install: packages-build
	@tools/packages git cmake lintian mandoc
	@tests/install/run.sh
