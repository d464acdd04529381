#include "device/sim/module.h"

#include "base/system.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct symbols {
    Elf64_Sym *first, *end;
    const char *names;
};

static struct symbols symbols_of(char *image, uint32_t section_type) {
    const Elf64_Ehdr *header = (void *)image;
    const Elf64_Shdr *sections = (void *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++)
        if (table->sh_type == section_type)
            return (struct symbols){(void *)(image + table->sh_offset),
                                    (void *)(image + table->sh_offset + table->sh_size),
                                    image + sections[table->sh_link].sh_offset};
    return (struct symbols){0};
}

static uint64_t static_shared_bytes(const char *image) {
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Phdr *segments = (const void *)(image + header->e_phoff);
    for (unsigned i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_TLS)
            return round_up(segments[i].p_memsz, max_u64(segments[i].p_align, 16));
    return 0;
}

/* Every undefined thread_local that is not a built-in is an `extern __shared__` array. */
static void bind_slots(char *image) {
    static const char *const built_ins[] = {"threadIdx", "blockIdx", "blockDim", "gridDim"};
    struct symbols table = symbols_of(image, SHT_DYNSYM);
    for (Elf64_Sym *symbol = table.first; symbol != table.end; symbol++) {
        if (ELF64_ST_TYPE(symbol->st_info) != STT_TLS || symbol->st_shndx != SHN_UNDEF)
            continue;
        size_t slot = 0;
        while (slot < COUNT_OF(built_ins) && strcmp(table.names + symbol->st_name, built_ins[slot]))
            slot++;
        symbol->st_info = ELF64_ST_INFO(STB_LOCAL, STT_TLS);
        symbol->st_shndx = SHN_ABS;
        symbol->st_value = SLOT_THREAD_INDEX + slot;
    }
}

static void *open_library(const struct bytes *image, struct error *error) {
    int fd = memfd_create_sealed("kjit-kernel", image->size, error);
    if (fd < 0)
        return NULL;
    /* dlopen() takes a path that it has seen for the same library, and descriptors are reused. So
     * each path spells a new serial number in steps that lead nowhere. */
    static _Atomic uint64_t serial;
    struct bytes path = {0};
    bytes_put(&path, "/proc/self/fd/");
    for (uint64_t bits = ++serial; bits; bits >>= 1)
        bytes_put(&path, bits & 1 ? "./" : ".//");
    bytes_put_u64(&path, (uint64_t)fd);

    bool written = fd_write_all(fd, image->data, image->size);
    void *library = written ? dlopen(path.data, RTLD_NOW) : NULL;
    if (!library)
        fail(error, KJIT_INTERNAL, NULL, "sim cannot load the kernel: %s",
             written ? dlerror() : strerror(errno));
    bytes_free(&path);
    close(fd);
    return library;
}

struct device_module *sim_module_load(const void *image, size_t size,
                                      const struct kjit_sim_host *host, struct error *error) {
    struct device_module *module = xcalloc(1, sizeof *module);
    module->references = 1;
    bytes_append(&module->image, image, size);
    bind_slots(module->image.data);
    module->static_shared_bytes = static_shared_bytes(module->image.data);
    module->library = open_library(&module->image, error);
    if (!module->library) {
        sim_module_release(module);
        return NULL;
    }
    module->entry = dlsym(module->library, "__kjit_entry");
    module->dynamic_shared_alignment = *(unsigned *)dlsym(module->library, "__kjit_alignment");
    *(struct kjit_sim_host *)dlsym(module->library, "__kjit_host") = *host;
    return module;
}

void sim_module_release(struct device_module *module) {
    if (--module->references)
        return;
    if (module->library)
        dlclose(module->library);
    bytes_free(&module->image);
    free(module);
}

/* The two compilers mangle static names and unnamed namespaces differently, so this keeps only
 * the identifiers that the source wrote. */
static char *source_names(const char *symbol) {
    if (strncmp(symbol, "_Z", 2))
        return xasprintf("%s:", symbol);
    struct bytes names = {0};
    bytes_put(&names, "");
    for (char *next = (char *)symbol; *next;) {
        if (!isdigit((unsigned char)*next)) {
            next++;
            continue;
        }
        size_t length = strtoul(next, &next, 10);
        length = strnlen(next, length);
        if (strncmp(next, "_GLOBAL__N_", 11) && strncmp(next, "_INTERNAL_", 10))
            bytes_printf(&names, "%.*s:", (int)length, next);
        next += length;
    }
    return names.data;
}

static const Elf64_Sym *find_object(char *image, const char *wanted) {
    struct symbols table = symbols_of(image, SHT_SYMTAB);
    char *wanted_names = source_names(wanted);
    const Elf64_Sym *found = NULL;
    for (const Elf64_Sym *symbol = table.first; symbol != table.end; symbol++) {
        if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT)
            continue;
        const char *name = table.names + symbol->st_name;
        char *names = source_names(name);
        if (!strcmp(name, wanted) || (!found && !strcmp(names, wanted_names)))
            found = symbol;
        free(names);
    }
    free(wanted_names);
    return found;
}

bool sim_module_variable(struct device_module *module, const char *symbol, uint64_t *address,
                         uint64_t *bytes) {
    const Elf64_Sym *object = find_object(module->image.data, symbol);
    struct link_map *map;
    if (!object || dlinfo(module->library, RTLD_DI_LINKMAP, &map))
        return false;
    *address = map->l_addr + object->st_value;
    *bytes = object->st_size;
    /* Jobs also set variables that are declared const. */
    uint64_t before = *address % (uint64_t)getpagesize();
    return !mprotect((void *)(*address - before), before + *bytes, PROT_READ | PROT_WRITE);
}
