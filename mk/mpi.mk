# Ranks, and the mpi plugin that connects them, which is built where Open MPI is found.
#
# make test-mpi   installs Open MPI, and trains on real ranks of this machine.

LIBRARY_SOURCES += $(call sources_in,devices/ranks)

MPI_BUILD_PACKAGES := libopenmpi-dev
MPI_LIBRARY ?= ompi-c
MPI_PLUGIN := $(BUILD)/ferry-plugins/mpi.so
MPI_CPPFLAGS = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(MPI_LIBRARY)))
MPI_LIBS = $(shell $(PKG_CONFIG) --libs $(MPI_LIBRARY))

ifeq ($(shell $(PKG_CONFIG) --exists $(MPI_LIBRARY) 2>/dev/null && echo found),found)
PLUGINS += $(MPI_PLUGIN)
all: $(MPI_PLUGIN)
else
all: $(BUILD)/no-mpi.stamp
endif

$(BUILD)/no-mpi.stamp:
	@mkdir -p $(@D) && touch $@
	@echo "Skipped: the mpi plugin, which needs Open MPI ($(MPI_BUILD_PACKAGES))."

$(BUILD)/objects/devices/mpi/%.o $(BUILD)/objects/tests/mpi/%.o: FERRY_CPPFLAGS += $(MPI_CPPFLAGS)
tidy/devices/mpi/% tidy/tests/mpi/%: TIDY_FLAGS += $(MPI_CPPFLAGS)

# It is never unloaded, since MPI cannot be.
$(MPI_PLUGIN): $(call objects_of,$(call sources_in,devices/mpi) base/error.c)
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $^ -Wl,-z,nodelete $(MPI_LIBS) -o $@

$(BUILD)/mpi_library: $(BUILD)/objects/tests/mpi/library.o $(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) $(MPI_LIBS) -o $@

.PHONY: packages-mpi test-mpi test-mpi-built
packages-mpi:
	@tools/packages $(MPI_BUILD_PACKAGES) openmpi-bin python3

test-mpi: packages-mpi
	@$(MAKE) $(IN_PARALLEL) test-mpi-built

test-mpi-built: all $(MPI_PLUGIN) $(BUILD)/mpi_library
	@tests/mpi/jobs.py $(BUILD)
