/* Linked into each program and library of an instrumented build. It keeps a copy of its module in the folder TRACE, and
 * appends the address of each basic block the first two times that it is entered, so that a crash loses nothing. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 30 };

static unsigned char *seen;
static uintptr_t bias;
static char log_path[4096];

static void keep_module(const char *path)
{
    struct stat file;
    char name[4000], copy_path[4096];
    int from = open(path, O_RDONLY);
    if (fstat(from, &file) != 0)
        return;
    snprintf(name, sizeof name, "%s/%ju-%jd-%ld", TRACE, (uintmax_t)file.st_ino, (intmax_t)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    snprintf(log_path, sizeof log_path, "%s.blocks", name);
    snprintf(copy_path, sizeof copy_path, "%s.module", name);
    int to = open(copy_path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    while (to >= 0 && sendfile(to, from, NULL, MOST_BYTES) > 0) {
    }
    close(to);
    close(from);
}

static int find_module(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &module->dlpi_phdr[i];
        if (part->p_type == PT_LOAD && (uintptr_t)find_module - module->dlpi_addr - part->p_vaddr < part->p_memsz) {
            bias = module->dlpi_addr;
            keep_module(module->dlpi_name[0] ? module->dlpi_name : "/proc/self/exe");
            return 1;
        }
    }
    return 0;
}

__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc(void)
{
    int error = errno;
    if (!seen) {
        dl_iterate_phdr(find_module, NULL);
        seen = mmap(NULL, MOST_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    uint64_t address = (uintptr_t)__builtin_return_address(0) - bias;
    if (seen != MAP_FAILED && address < MOST_BYTES && seen[address] < 2) {
        int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND, 0644);
        seen[address] += write(log, &address, sizeof address) > 0;
        close(log);
    }
    errno = error;
}
