// Points NCCL's own copy of the CUDA runtime at the stand-in. Only this process's memory is changed.
//
// NCCL links the runtime statically, and that asks the driver for undocumented tables, so a stand-in driver under it is not
// enough. But every wheel keeps its symbol table, which says where the runtime's documented functions are.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "runtime.h"

using namespace standin;

namespace {

// x86-64: mov rdi, name; mov rax, target; jmp rax. A function that is given its own arguments starts at the second.
struct [[gnu::packed]] Jump {
    uint16_t load_name = 0xbf48;
    const char *name;
    uint16_t load_target = 0xb848;
    void *target;
    uint16_t jump = 0xe0ff;
};

cudaError_t refuse(const char *name) {
    fprintf(stderr, "stand-in: NCCL called %s, which is not there\n", name);
    return cudaErrorNotSupported;
}

void redirect(char *function, const char *name) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *const own = dlsym(driver, name);
    const Jump jump{.name = name, .target = own ?: (void *)refuse};
    const size_t skipped = own ? offsetof(Jump, load_target) : 0, page = getpagesize();
    mprotect(function - uintptr_t(function) % page, 2 * page, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(function, (const char *)&jump + skipped, sizeof jump - skipped);
}

[[gnu::constructor]] void redirect_all() {
    link_map *library;
    dlinfo(dlopen("libnccl_real.so", RTLD_NOW | RTLD_NOLOAD), RTLD_DI_LINKMAP, &library);
    const int descriptor = open(library->l_name, O_RDONLY);
    const char *file = (char *)mmap(nullptr, lseek(descriptor, 0, SEEK_END), PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    const auto &header = *(const Elf64_Ehdr *)file;
    const std::span sections((const Elf64_Shdr *)(file + header.e_shoff), header.e_shnum);
    for (const Elf64_Shdr &table : sections) {
        if (table.sh_type != SHT_SYMTAB) continue;
        for (const Elf64_Sym &symbol : std::span((const Elf64_Sym *)(file + table.sh_offset), table.sh_size / sizeof(Elf64_Sym))) {
            if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !symbol.st_value) continue;
            const char *name = file + sections[table.sh_link].sh_offset + symbol.st_name;
            char *function = (char *)library->l_addr + symbol.st_value;
            if (!strncmp(name, "cuda", 4) && isupper(name[4]) && symbol.st_size >= sizeof(Jump)) redirect(function, name);
            else if (strstr(name, "Kernel")) name_kernel(function, name);
        }
        return;
    }
    reject("this NCCL has no symbol table");
}

}  // namespace
