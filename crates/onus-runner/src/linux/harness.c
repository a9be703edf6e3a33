/* Loads a target and calls one function in it. Requests and results travel through shared memory, because targets
 * print. Built as a program, it loads a library or a static executable. Built with PRELOAD, it takes the place of a
 * dynamic executable's main, after the executable's constructors have run. Built with GUEST, it does so for code of another
 * system or processor. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "processor.h"

typedef uint64_t word;

enum { INTEGER_SLOTS = 6, FLOAT_SLOTS = 8, SLOTS = 30, TEXT = 4096, LOADED = 65536, PAGE = 4096 };
enum state { STARTING, RUNNING, RETURNED, DONE, CANNOT_LOAD };
enum loading { LIBRARY, LIBC, DYNAMIC, STATIC };

/* `Header` in calls.rs has the same layout. */
struct job {
    volatile word state, current;
    word loading, address, indirect, main, image_start, image_end;
    word operation, start, end;
    word base, body, lazily_bound, integer_result, float_result, text_length;
    word slots[SLOTS];
    word buffer_count;
    struct {
        word slot, offset, length, address;
    } buffers[SLOTS];
    word wants_text, loaded_length, shims_length, starting_shims_length, has_lacked;
    char target[TEXT], payload[TEXT], tools[TEXT], text[TEXT], loaded[LOADED], shims[LOADED];
    word data[];
};

typedef word (*payload_function)(void *function, void (*enter_target)(int), word operation, word start, word end,
                                 volatile word *current, word *data, word base);
/* Passes the slots to the function, and leaves an integer result in `results[0]` and a floating one in `results[1]`. */
typedef THEIR_CONVENTION void (*caller_function)(void *function, const word *slots, word *results);

static struct job *job;
static caller_function caller;
static payload_function payload;
/* A static executable has its own libc, with its own thread storage. */
static uintptr_t thread_pointers[2];
static int can_write_thread_pointer;
/* A target's start-up code may change how floats are rounded, and a model must not inherit that. */
static unsigned target_float_mode = USUAL_FLOAT_MODE;

static _Noreturn void give_up(const char *why)
{
    snprintf(job->text, TEXT, "%s", why ? why : "the loader gave no reason");
    job->state = CANNOT_LOAD;
    _exit(125);
}

#ifdef GUEST
#define SHIM_PREFIX "onus_shim_"
#include "guest.h"
/* The claim's own C may define what the target imports. */
enum { PAYLOAD_SCOPE = RTLD_GLOBAL };
#else
static void prepare_for_guest(void) {}
static void end_start_up(void) {}
enum { PAYLOAD_SCOPE = RTLD_LOCAL };

/* Calls as System V has it. A result is in rax or in xmm0, so one call serves every type. */
static void call_natively(void *function, const word *slots, word *results)
{
    struct result {
        word integer;
        double floating;
    };
    const word *r = slots, *s = slots + INTEGER_SLOTS + FLOAT_SLOTS;
    double x[FLOAT_SLOTS];
    memcpy(x, slots + INTEGER_SLOTS, sizeof x);
    struct result result = ((struct result (*)(word, ...))function)(r[0], r[1], r[2], r[3], r[4], r[5], x[0], x[1], x[2], x[3], x[4],
                                                                    x[5], x[6], x[7], s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7],
                                                                    s[8], s[9], s[10], s[11], s[12], s[13], s[14], s[15]);
    memcpy(results, &result, sizeof result);
}
#endif

static void attach(void)
{
    const char *number = getenv("ONUS_JOB");
    int fd = number ? atoi(number) : -1;
    struct stat file;
    if (fstat(fd, &file) != 0)
        _exit(126);
    job = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (job == MAP_FAILED)
        _exit(126);
    close(fd);
    unsetenv("ONUS_JOB");
    unsetenv("LD_PRELOAD");
}

static void load_payload(void)
{
#ifndef GUEST
    caller = call_natively;
#endif
    if (job->payload[0]) {
        /* Deeply bound: a model's helper must never resolve to the target's function of the same name. */
        void *handle = dlopen(job->payload, RTLD_NOW | PAYLOAD_SCOPE | RTLD_DEEPBIND);
        if (!handle)
            give_up(dlerror());
        payload = (payload_function)dlsym(handle, "onus_run");
        caller = (caller_function)dlsym(handle, "onus_call_once");
    }
    prepare_for_guest();
}

static void enter_target(int entering)
{
    if (target_float_mode != USUAL_FLOAT_MODE)
        SET_FLOAT_MODE(entering ? target_float_mode : USUAL_FLOAT_MODE);
    if (thread_pointers[1])
        set_thread_pointer(thread_pointers[entering], can_write_thread_pointer);
}

/* Each buffer ends at a page that cannot be touched, so an overrun is a crash and not silent damage. */
static void place_buffers(void)
{
    for (word i = 0; i < job->buffer_count; i++) {
        word length = job->buffers[i].length, span = (length + PAGE - 1) / PAGE * PAGE;
        char *pages = mmap(NULL, span + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED || mprotect(pages + PAGE, span, PROT_READ | PROT_WRITE) != 0)
            give_up("no memory for an argument");
        char *start = pages + PAGE + span - length;
        memcpy(start, (char *)job->data + job->buffers[i].offset, length);
        job->slots[job->buffers[i].slot] = job->buffers[i].address = (word)start;
    }
}

static void call_once(void *function)
{
    word results[2] = {0};
    enter_target(1);
    caller(function, job->slots, results);
    enter_target(0);
    job->integer_result = results[0];
    job->float_result = results[1];
    for (word i = 0; i < job->buffer_count; i++)
        memcpy((char *)job->data + job->buffers[i].offset, (void *)job->buffers[i].address, job->buffers[i].length);
    /* From here on a crash is the harness following a bad pointer, and no outcome of the function. */
    job->state = RETURNED;
    fflush(NULL);
    if (job->wants_text && results[0]) {
        job->text_length = strnlen((const char *)results[0], TEXT);
        memcpy(job->text, (const char *)results[0], job->text_length);
    }
}

static int note_library(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    size_t length = strlen(library->dlpi_name) + 1;
    if (job->loaded_length + length > LOADED)
        give_up("the names of its libraries take more than 64 KiB");
    memcpy(job->loaded + job->loaded_length, library->dlpi_name, length);
    job->loaded_length += length;
    return 0;
}

/* A target may open libraries as it runs, and its results then depend on those too. */
static void note_libraries(void)
{
    job->loaded_length = 0;
    dl_iterate_phdr(note_library, NULL);
}

static _Noreturn void work(word base)
{
    word function = base + job->address;
    if (job->indirect) {
        enter_target(1);
        function = ((uintptr_t (*)(uintptr_t, void *))function)(getauxval(AT_HWCAP), NULL);
        enter_target(0);
    }
    if (function - base < job->image_start || function - base >= job->image_end)
        give_up("the function's body lies outside the target");
    target_float_mode = FLOAT_MODE();
    job->base = base;
    job->body = function - base;
    place_buffers();
    note_libraries();
    end_start_up();
    job->state = RUNNING;
    if (payload)
        job->integer_result =
            payload((void *)function, enter_target, job->operation, job->start, job->end, &job->current, job->data, base);
    else
        call_once((void *)function);
    note_libraries();
    job->state = DONE;
    _exit(0);
}

static word base_of(void *handle)
{
    struct link_map *map = NULL;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0)
        give_up(dlerror());
    return map->l_addr;
}

#ifdef PRELOAD

typedef int (*main_function)(int, char **, char **);
typedef int (*start_function)(main_function, int, char **, void *, void *, void *, void *);

static int instead_of_main(int argc, char **argv, char **envp)
{
    (void)argc, (void)argv, (void)envp;
    load_payload();
    work(base_of(dlopen(NULL, RTLD_LAZY)));
}

EXPORTED int __libc_start_main(main_function main, int argc, char **argv, void *init, void *fini, void *loader_fini, void *stack)
{
    (void)main;
    attach();
    return ((start_function)dlsym(RTLD_NEXT, "__libc_start_main"))(instead_of_main, argc, argv, init, fini, loader_fini, stack);
}

#else

static word static_base;
static uint32_t start_of_main;

static _Noreturn void instead_of_main(void)
{
    thread_pointers[1] = thread_pointer();
    enter_target(0);
    signal(SIGTRAP, SIG_DFL);
    work(static_base);
}

static void patch_main(uint32_t code)
{
    uintptr_t main = static_base + job->main;
    void *page = (void *)(main / PAGE * PAGE);
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    start_of_main = read_code(main);
    write_code(main, code);
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
}

static void reached_main(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    patch_main(start_of_main);
    RESUME_AT((ucontext_t *)context, (uintptr_t)instead_of_main);
}

/* Maps the executable as the kernel would. Returns the address of its program headers. */
static word map_static(int fd, const ElfW(Ehdr) *header)
{
    word start = job->image_start, span = job->image_end - start, headers = 0;
    int fixed = header->e_type == ET_EXEC;
    void *image = mmap(fixed ? (void *)start : NULL, span, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    if (image == MAP_FAILED)
        give_up("its addresses are not free");
    static_base = (word)image - start;
    for (word i = 0; i < header->e_phnum; i++) {
        ElfW(Phdr) part;
        if (pread(fd, &part, sizeof part, (off_t)(header->e_phoff + i * sizeof part)) != sizeof part)
            give_up("its program headers are cut short");
        if (part.p_type != PT_LOAD)
            continue;
        word at = static_base + part.p_vaddr, page = at / PAGE * PAGE, length = at - page + part.p_memsz;
        int rights = PROT_READ | ((part.p_flags & PF_W) ? PROT_WRITE : 0) | ((part.p_flags & PF_X) ? PROT_EXEC : 0);
        if (mprotect((void *)page, length, PROT_READ | PROT_WRITE) != 0 ||
            pread(fd, (void *)at, part.p_filesz, (off_t)part.p_offset) != (ssize_t)part.p_filesz ||
            mprotect((void *)page, length, rights) != 0)
            give_up("a segment cannot be mapped");
        if (header->e_phoff - part.p_offset < part.p_filesz)
            headers = at + header->e_phoff - part.p_offset;
    }
    return headers;
}

/* Runs a static executable's own start-up code in this process, up to a breakpoint on its main. */
static _Noreturn void start_static(void)
{
    static const word passed_on[] = {AT_PAGESZ, AT_RANDOM, AT_HWCAP, AT_HWCAP2, AT_CLKTCK, AT_SYSINFO_EHDR, AT_PLATFORM,
                                     AT_UID,    AT_EUID,   AT_GID,   AT_EGID,   AT_SECURE, AT_SYSINFO};
    ElfW(Ehdr) header;
    int fd = open(job->target, O_RDONLY);
    if (read(fd, &header, sizeof header) != sizeof header)
        give_up("it cannot be read");
    word headers = map_static(fd, &header), entry = static_base + header.e_entry;
    close(fd);
    if (!job->main)
        work(static_base);

    can_write_thread_pointer = (getauxval(AT_HWCAP2) & 2) != 0;
    thread_pointers[0] = thread_pointer();
    struct sigaction trap = {.sa_sigaction = reached_main, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &trap, NULL);
    patch_main(BREAKPOINT(job->main));

    /* argc, argv, an empty environment, and the auxiliary vector. */
    _Alignas(16) uintptr_t stack[64] = {1, (uintptr_t)job->target, 0, 0, AT_PHDR, headers, AT_PHNUM, header.e_phnum,
                                   AT_PHENT, sizeof(ElfW(Phdr)), AT_ENTRY, entry};
    for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++) {
        stack[12 + 2 * i] = passed_on[i];
        stack[13 + 2 * i] = getauxval(passed_on[i]);
    }
    JUMP_WITH_STACK((uintptr_t)entry, stack);
    __builtin_unreachable();
}

static void *open_library(void)
{
    /* A libc other than the one in use needs a namespace of its own. */
    if (job->loading == LIBC) {
        void *in_use = dlopen(job->target, RTLD_NOW | RTLD_NOLOAD);
        return in_use ? in_use : dlmopen(LM_ID_NEWLM, job->target, RTLD_NOW);
    }
    /* Deep binding keeps libc's `rand` from replacing a library's own. */
    void *handle = dlopen(job->target, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    job->lazily_bound = !handle;
    return handle ? handle : dlopen(job->target, RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
}

int main(void)
{
    attach();
    load_payload();
    if (job->loading == STATIC)
        start_static();
    leave_a_gap();
    word base = base_of(open_library());
    leave_a_gap();
    work(base);
}

#endif
