# Builds acme.so against the installed ferry/plugin.h alone. Copy this folder to start a device.
#
# make PREFIX=DIR       where the header was installed
# make STAGE=1          1: no kernels; 2: matmul alone; 3: a whole model
# make DIALECT=c++      compile the same sources as C++

PREFIX ?= /usr/local
STAGE ?= 3
DIALECT ?= c
CFLAGS ?= -O2 -g -Wall -Wextra

COMPILE_c = $(CC) -std=c11
COMPILE_c++ = $(CXX) -x c++ -std=c++20 -Wno-missing-field-initializers

# Always rebuilt, since the stage or the dialect may have changed.
.PHONY: acme.so clean
acme.so:
	$(COMPILE_$(DIALECT)) $(CFLAGS) -I$(PREFIX)/include -DSTAGE=$(STAGE) -fPIC -shared \
		-fvisibility=hidden $(wildcard *.c) -lm -o $@

clean:
	rm -f acme.so
