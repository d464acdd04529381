# The checks that CI runs beside `make test`.

sources = $(sort $(shell find include src kernel_templates test bench docs -type f \
	-not -path '*/corpus/*' \( -false $(1:%=-o -name '*.%') \)))
FORMATTED = $(call sources,c h cu cuh)
TIDIED ?= $(filter src/% bench/%,$(call sources,c))

format: | $(call tools,apt-lint) $(call python_tools,lint)
	@clang-format -i $(FORMATTED)
	$(PYTHON) -m ruff format

lint: | $(call tools,apt-lint) $(call python_tools,lint) $(call python_tools,test)
	@echo clang-format; clang-format --dry-run --Werror $(FORMATTED)
	shellcheck .ci/run $(call sources,sh bash)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(filter src/% bench/%,$(call sources,py))

tidy: | $(BUILD_TOOLS) $(call tools,apt-lint)
	@echo clang-tidy; echo $(TIDIED) | xargs -n 1 | xargs -P $(JOBS) -I {} \
		clang-tidy --quiet {} -- $(LANGUAGE) -fno-caret-diagnostics

variant = BUILD=$(BUILD)/$(1) TOOLS=$(TOOLS) CFLAGS='-O1 -g'

asan:
	+@$(MAKE) $(call variant,asan) SANITIZE=address,undefined test

.PHONY: format lint tidy asan
