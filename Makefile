# docs/install.md and docs/development.md describe the targets and the variables.
BUILD ?= build
TOOLS ?= $(BUILD)/tools
CFLAGS ?= -O2 -g -flto=auto
JOBS ?= $(shell nproc)
TESTS ?= test
VERSION := $(shell sed -n 's/.*define KJIT_VERSION "\(.*\)"/\1/p' include/kjit.h)
SONAME := libkjit.so.$(firstword $(subst ., ,$(VERSION)))
MAKEFLAGS += --no-print-directory --no-builtin-rules

all: $(addprefix $(BUILD)/,kjitd kjit libkjit.a libkjit.so)

# Set-up. Each step leaves a stamp, so that it runs once.

ifdef PREBUILT
SETUP := 0
endif
ifeq ($(SETUP),0)
PYTHON ?= python3
endif
PYTHON ?= $(TOOLS)/venv/bin/python
tools = $(if $(filter 0,$(SETUP)),,$(addprefix $(TOOLS)/,$(1)))
python_tools = $(if $(filter $(TOOLS)/%,$(PYTHON)),$(call tools,pip-$(1)))

ifndef FETCH_CUDA
TOOLKIT := $(shell CUDA_HOME='$(CUDA_HOME)' src/packaging/setup.sh find-cuda)
endif
ifndef TOOLKIT
FETCH_CUDA := $(or $(FETCH_CUDA),$(shell src/packaging/setup.sh choose-cuda))
TOOLKIT := $(abspath $(TOOLS))/cuda-$(FETCH_CUDA)
endif
BUILD_TOOLS := $(call tools,apt-build $(FETCH_CUDA:%=cuda-%/include))

$(TOOLS)/apt-%: src/packaging/setup.sh
	@mkdir -p $(@D) && flock $(@D) $< apt $* && touch $@

$(TOOLS)/bin/%: | $(TOOLS)/apt-test
	@mkdir -p $(@D) && flock $(TOOLS) src/packaging/setup.sh program $* $@

$(TOOLS)/pip-%: src/packaging/requirements/%.txt | $(TOOLS)/apt-python
	@flock $(@D) src/packaging/setup.sh pip $(TOOLS)/venv $< && touch $@

$(TOOLS)/cuda-%/include: src/packaging/requirements/cuda-%.txt | $(TOOLS)/apt-python
	@flock $(TOOLS) src/packaging/setup.sh cuda $(TOOLS)/venv $< $(@D) && touch $@

# Building

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
LANGUAGE := -std=c11 -D_GNU_SOURCE -DKJIT_CUDA_HOME=\"$(TOOLKIT)\" -Iinclude -Isrc \
	-isystem $(TOOLKIT)/include $(WARNINGS) $(CPPFLAGS)
SANITIZERS := -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
CLANG := $(findstring clang,$(shell $(CC) --version 2>/dev/null))
# gcc clears and copies small structs with x86's `rep`, which is slow to start.
TUNING := $(if $(CLANG),,$(if $(filter x86_64,$(shell uname -m)),-mstringop-strategy=libcall))
CODE := -fPIC -fvisibility=hidden $(TUNING) $(if $(WERROR),-Werror) \
	$(if $(SANITIZE),$(SANITIZERS)) $(CFLAGS)
CLIENT_LIBS := -lcjson -lm -pthread
DAEMON_LIBS := -luv -lcrypto -lhiredis -lsystemd -lsupc++ -ldl $(CLIENT_LIBS)

say = $(if $(V),,@echo '  $(1) $@';) mkdir -p $(@D);
LINK = $(call say,link) $(CC) $(CODE) $(LDFLAGS) -Wl,--as-needed $(filter %.o %.a,$^) -o $@

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1:%=src/%/*.c)))
programs = $(patsubst $(1)/%.c,$(BUILD)/$(notdir $(1))/%,$(wildcard $(1)/*.c))
BASE := $(BUILD)/obj/base.a
CLIENT := $(call objects,client) $(BASE)
DAEMON := $(call objects,job compile cache device/cuda device/sim executor supervisor server) \
	$(BUILD)/obj/embedded.o
EMBEDDED := $(wildcard kernel_templates src/compile/headers src/device/sim/headers)
UNITS := $(call programs,test/unit)
BENCHES := $(call programs,bench)

# Rewritten only when the flags change, which then rebuilds everything.
$(BUILD)/obj/flags: FORCE | $(BUILD_TOOLS)
	@mkdir -p $(@D); flags='$(CC) $(LANGUAGE) $(CODE) $(LDFLAGS)'; \
		[ "$$flags" = "$$(cat $@ 2>/dev/null)" ] || printf '%s\n' "$$flags" >$@

$(BUILD)/obj/%.o: %.c $(BUILD)/obj/flags
	$(call say,cc) $(CC) $(LANGUAGE) $(CODE) -MMD -MP -c $< -o $@

$(BUILD)/obj/embedded.o: src/packaging/embed.sh $(shell find $(EMBEDDED)) | $(BUILD_TOOLS)
	$(call say,embed) sh $< $$(find $(EMBEDDED) -type f | LC_ALL=C sort) | \
		$(CC) -Isrc -fPIC -x c -c - -o $@

$(BASE): $(call objects,base)
$(BUILD)/obj/daemon.a: $(DAEMON)
$(BUILD)/obj/%.a:
	$(call say,ar) rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/kjitd: $(DAEMON) $(BASE)
	$(LINK) $(DAEMON_LIBS)

$(BUILD)/kjit: $(call objects,cli) $(CLIENT)
	$(LINK) $(CLIENT_LIBS)

$(BUILD)/libkjit.so: src/packaging/libkjit.map $(CLIENT)
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,$< $(CLIENT_LIBS)
	@ln -sf $(@F) $(@D)/$(SONAME)

# One object with its internals made local, so that they cannot clash with a program's own names.
# Unless told, gcc would leave it in the form for link-time optimisation, which objcopy cannot edit.
MACHINE_CODE = $(if $(CLANG),,-flinker-output=nolto-rel)
$(BUILD)/libkjit.a: $(CLIENT)
	$(call say,ar) $(CC) $(CFLAGS) -r -nostdlib $(MACHINE_CODE) $^ -o $(BUILD)/obj/libkjit.o && \
		objcopy --localize-hidden $(BUILD)/obj/libkjit.o && \
		rm -f $@ && $(AR) qcs $@ $(BUILD)/obj/libkjit.o

$(BUILD)/unit/%: $(BUILD)/obj/test/unit/%.o $(BUILD)/obj/daemon.a $(BASE)
	$(LINK) -lcmocka $(DAEMON_LIBS)

$(BUILD)/unit/client: $(BUILD)/obj/test/unit/client.o $(BUILD)/libkjit.a
	$(LINK) -lcmocka $(CLIENT_LIBS)

$(BUILD)/bench/%: $(BUILD)/obj/bench/%.o $(BUILD)/libkjit.a $(BUILD)/obj/daemon.a $(BASE)
	$(LINK) $(DAEMON_LIBS)

$(UNITS:$(BUILD)/%=$(BUILD)/obj/test/%.o): | $(call tools,apt-test)

# All that PREBUILT=1 needs.
programs: all python $(UNITS) $(BENCHES)

clean:
	rm -rf $(BUILD)

# Running. Each of these builds in parallel, and then has the machine to itself.

export PATH := $(PATH):$(abspath $(TOOLS))/bin
export KJIT_BUILD := $(abspath $(BUILD))
parallel = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
build = $(if $(PREBUILT),,+@$(MAKE) $(parallel) $(1))

demo:
	$(call build,all)
	@src/packaging/demo.sh

# unit/client needs a daemon, so test_library.py runs it.
test:
	$(call build,programs $(call tools,bin/redis-server) $(call python_tools,test))
	@for unit in $(filter-out %/client,$(UNITS)); do $$unit || exit; done
	$(PYTHON) -m pytest -q -ra -n $(JOBS) --dist loadfile -o cache_dir=$(KJIT_BUILD)/pytest $(TESTS)

stress:
	$(call build,all $(call python_tools,test))
	$(PYTHON) test/stress.py $(ARGS)

bench:
	$(call build,all python $(BENCHES) $(call python_tools,test))
	$(PYTHON) bench/run.py $(ARGS)

# Installing

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),,$(PREFIX))/etc
PACKAGING := PREFIX LIBDIR SYSCONFDIR DESTDIR VERSION SONAME
packaging = env $(foreach name,$(PACKAGING),$(name)='$($(name))') \
	FETCHED_CUDA='$(if $(FETCH_CUDA),$(TOOLKIT))' src/packaging

install:
	$(call build,all)
	@$(packaging)/install.sh install

uninstall:
	@$(packaging)/install.sh uninstall

deb:
	$(call build,all $(call tools,apt-deb))
	@$(packaging)/deb.sh

include src/packaging/check.mk src/python/rules.mk

.PHONY: all programs clean demo test stress bench install uninstall deb FORCE
.DELETE_ON_ERROR:
.SECONDARY:
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
