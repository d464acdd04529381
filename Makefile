BUILD ?= build
CUDA_HOME ?= /usr/local/cuda
CFLAGS ?= -O2 -g

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
COMPILE = $(CC) -std=c11 -D_GNU_SOURCE -DKJIT_CUDA_HOME='"$(CUDA_HOME)"' -Iinclude -Isrc \
	-isystem $(CUDA_HOME)/include -fPIC -fvisibility=hidden $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(addsuffix /*.c,$(addprefix src/,$(1)))))
BASE := $(call objects,base)
CLIENT := $(call objects,client)
CLI := $(call objects,cli)
DAEMON := $(call objects,job compile cache device/cuda device/sim executor supervisor server) $(BUILD)/obj/embedded.o
EMBEDDED := $(sort $(shell find kernel_templates src/compile/headers src/device/sim/headers -type f 2>/dev/null))

CLIENT_LIBS := -lcjson -lm -pthread
DAEMON_LIBS := -luv -lcrypto -lhiredis -lsystemd -ldl $(CLIENT_LIBS)

all: $(BUILD)/kjitd $(BUILD)/kjit $(BUILD)/libkjit.a $(BUILD)/libkjit.so

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/obj/embedded.o: src/packaging/embed.sh $(EMBEDDED)
	@mkdir -p $(@D)
	sh $< $(EMBEDDED) | $(CC) -Isrc -fPIC -x c -c - -o $@

$(BUILD)/obj/base.a: $(BASE)
$(BUILD)/obj/daemon.a: $(DAEMON)
$(BUILD)/obj/%.a:
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/kjitd: $(DAEMON) $(BUILD)/obj/base.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(DAEMON_LIBS) -o $@

$(BUILD)/kjit: $(CLI) $(CLIENT) $(BUILD)/obj/base.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(CLIENT_LIBS) -o $@

$(BUILD)/libkjit.so: $(CLIENT) $(BUILD)/obj/base.a
	$(CC) -shared $(CFLAGS) $(LDFLAGS) $^ $(CLIENT_LIBS) -o $@

# One object with its internals made local, so that they cannot clash with a program's own names.
$(BUILD)/libkjit.a: $(CLIENT) $(BUILD)/obj/base.a
	$(LD) -r $^ -o $(BUILD)/obj/libkjit.o
	objcopy --localize-hidden $(BUILD)/obj/libkjit.o
	rm -f $@ && $(AR) qcs $@ $(BUILD)/obj/libkjit.o

$(BUILD)/unit/%: $(BUILD)/obj/test/unit/%.o $(BUILD)/obj/daemon.a $(BUILD)/obj/base.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -lcmocka $(DAEMON_LIBS) -o $@

$(BUILD)/unit/client: $(BUILD)/obj/test/unit/client.o $(BUILD)/libkjit.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -lcmocka $(CLIENT_LIBS) -o $@

clean:
	rm -rf $(BUILD)

.PHONY: all clean
.SECONDARY:
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
