# The checks that CI runs beside `make test`.

sources = $(sort $(shell find include src kernel_templates test bench docs -type f \
	\( -false $(1:%=-o -name '*.%') \)))
FORMATTED = $(filter-out src/compile/headers/std/%,$(call sources,c h cu cuh))
TIDIED ?= $(filter src/% bench/%,$(call sources,c))

# What the tests use if it is there, and CI never goes without.
test-tools: $(call tools,apt-ci bin/promtool)

format: | $(call tools,apt-lint) $(call python_tools,lint)
	@clang-format -i $(FORMATTED)
	$(PYTHON) -m ruff format

lint: | $(call tools,apt-lint) $(call python_tools,lint) $(call python_tools,test)
	@echo clang-format; clang-format --dry-run --Werror $(FORMATTED)
	shellcheck .ci/run src/packaging/debian/* $(call sources,sh bash)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(filter src/% bench/%,$(call sources,py))

# The analyzer gets a quarter of its usual steps for each function, to fit CI's time.
tidy_arguments = $(1) -- $(if $(filter-out %/base/error.c,$(1)),-include packaging/analyzer.h) \
	$(LANGUAGE) -Wno-unused-value -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=60000

tidy: | $(BUILD_TOOLS) $(call tools,apt-lint)
	@echo clang-tidy; printf '%s\n' $(foreach file,$(TIDIED),'$(call tidy_arguments,$(file))') | \
		xargs -P $(JOBS) -L 1 clang-tidy --quiet

# Each sanitizer has a build of its own. Older runtimes crash on newer kernels' random addresses.
fixed_addresses = $(shell setarch -R true 2>/dev/null && echo setarch -R)
variant = +@$(fixed_addresses) $(MAKE) $(parallel) BUILD=$(BUILD)/$@ TOOLS=$(TOOLS) CFLAGS='-O1 -g'

asan:
	$(variant) SANITIZE=address,undefined test

tsan:
	$(variant) SANITIZE=thread $(BUILD)/$@/unit/channel $(BUILD)/$@/unit/base
	$(fixed_addresses) $(BUILD)/$@/unit/channel
	$(fixed_addresses) $(BUILD)/$@/unit/base

FUZZERS ?= $(basename $(notdir $(wildcard test/fuzz/targets/*.c)))
FUZZ_FLAGS ?= -seed=1 -runs=50000

# clang's pointer-overflow refuses NULL + 0, the end of an empty list; `make asan` has gcc's.
fuzz: | $(call tools,apt-fuzz)
	$(variant) CC=clang SANITIZE=fuzzer-no-link,address,undefined \
		CFLAGS='-O1 -g -fno-sanitize=pointer-overflow' $(FUZZERS:%=fuzz-%)

FUZZED := $(addprefix $(BUILD)/obj/,test/fuzz/fuzz.o src/cli/npy.o daemon.a) $(BASE)

$(BUILD)/targets/%: $(BUILD)/obj/test/fuzz/targets/%.o $(FUZZED)
	$(LINK) -fsanitize=fuzzer $(DAEMON_LIBS)

$(BUILD)/seeds: $(BUILD)/obj/test/fuzz/seeds.o $(FUZZED)
	$(LINK) $(DAEMON_LIBS)

$(BUILD)/corpus/seeded: test/fuzz/requests.jsonl $(BUILD)/seeds
	@mkdir -p $(@D) && env -C $(@D) ../seeds <$< && touch $@

fuzz-%: $(BUILD)/targets/% $(BUILD)/corpus/seeded
	@$< -timeout=20 -artifact_prefix=$<- $(FUZZ_FLAGS) $(BUILD)/corpus/$* 2>$<.log || \
		{ grep -v '^#[0-9]' $<.log; exit 1; }
	@echo "fuzz $*: $$(grep DONE $<.log)"

.PHONY: test-tools format lint tidy asan tsan fuzz
