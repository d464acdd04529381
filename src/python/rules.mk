# The package as pip would install it, for PYTHONPATH=$(BUILD)/python. Any Python from 3.11 loads it.
PYTHON_INCLUDE ?= $(shell python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
NATIVE := $(call objects,python/native)

python: $(BUILD)/python/kjit/_native.abi3.so \
	$(patsubst src/%,$(BUILD)/%,$(wildcard src/python/kjit/*.py* src/python/kjit/py.typed))

$(NATIVE) tidy: private LANGUAGE += -isystem $(PYTHON_INCLUDE)
$(NATIVE): | $(call tools,apt-python)

$(BUILD)/python/kjit/_native.abi3.so: $(NATIVE) $(BUILD)/libkjit.a
	$(LINK) -shared -Wl,--exclude-libs,ALL $(CLIENT_LIBS)

$(BUILD)/python/kjit/%: src/python/kjit/%
	@install -D -m 644 $< $@

.PHONY: python
