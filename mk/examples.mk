# make install-headers PREFIX=DIR   the public headers, which are all that a plugin builds against

PREFIX ?= /usr/local

.PHONY: install-headers
install-headers:
	install -d '$(DESTDIR)$(PREFIX)/include/ferry'
	install -m 644 include/ferry/*.h '$(DESTDIR)$(PREFIX)/include/ferry'
