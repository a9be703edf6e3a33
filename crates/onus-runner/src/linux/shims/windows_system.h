/* As much of kernel32 as a C runtime needs to start, to allocate and to lock. */

#ifdef __i386__
#define SYSTEM_CONVENTION __attribute__((stdcall))
#include <asm/ldt.h>
#else
#define SYSTEM_CONVENTION THEIR_CONVENTION
#endif
#define SYSTEM(result, name, parameters, ...) SHIM_WITH(THEIRS SYSTEM_CONVENTION, result, name, parameters, __VA_ARGS__)

/* The thread block, in words. Code reads these in place, through gs or fs. */
enum { CHAIN_OF_HANDLERS, STACK_BASE, STACK_LIMIT, SELF = 6, THREAD_STORAGE = 11, PROCESS_BLOCK, LAST_ERROR };
enum { MOST_IMAGES = 256, MOST_SLOTS = 1088, PROCESS_ATTACH = 1, NOT_FOUND = 126, NO_SUCH_FUNCTION = 127 };
static uintptr_t thread_block[1024], process_block[512];
static void *thread_storage[MOST_IMAGES], *slots[MOST_SLOTS];
static uint32_t image_count, slot_count;
static struct image *last_started;

static void make_thread_block(void)
{
    /* With no limit, `__chkstk` has no page to probe. Linux grows the stack by itself. */
    thread_block[CHAIN_OF_HANDLERS] = UINTPTR_MAX;
    thread_block[STACK_BASE] = (uintptr_t)__builtin_frame_address(0);
    thread_block[SELF] = (uintptr_t)thread_block;
    thread_block[THREAD_STORAGE] = (uintptr_t)thread_storage;
    thread_block[PROCESS_BLOCK] = (uintptr_t)process_block;
    /* The runtime asks the process's parameters, to which the fifth word points, whether it is a secure one. */
    process_block[4] = (uintptr_t)(process_block + 256);
#ifdef __i386__
    struct user_desc segment = {.entry_number = -1u, .base_addr = (uintptr_t)thread_block, .limit = sizeof thread_block - 1, .seg_32bit = 1, .useable = 1};
    if (syscall(SYS_set_thread_area, &segment) != 0)
        abort();
    __asm__ volatile("mov %0, %%fs" : : "r"(segment.entry_number << 3 | 3));
    /* Windows has the x87 round to the 53 bits of a double, and Linux to 64. */
    __asm__ volatile("fldcw %0" : : "m"((uint16_t){0x27f}));
#else
    if (syscall(SYS_arch_prctl, ARCH_SET_GS, thread_block) != 0)
        abort();
#endif
}

typedef SYSTEM_CONVENTION int (*attach_function)(void *image, uint32_t reason, void *reserved);

struct storage_directory {
    const char *first_values, *end;
    uint32_t *index;
    attach_function *callbacks;
    uint32_t zero_bytes;
};

static void start_thread_storage(struct image *image, const struct storage_directory *directory)
{
    size_t bytes = (size_t)(directory->end - directory->first_values);
    char *storage = memalign(4096, bytes + directory->zero_bytes);
    if (!storage || image_count == MOST_IMAGES)
        abort();
    memset(mempcpy(storage, directory->first_values, bytes), 0, directory->zero_bytes);
    thread_storage[image_count] = storage;
    *directory->index = image_count++;
    for (attach_function *callback = directory->callbacks; callback && *callback; callback++)
        (*callback)(image->start, PROCESS_ATTACH, NULL);
}

static void start_as_its_system(struct image *image)
{
    if (!thread_block[SELF])
        make_thread_block();
    last_started = image;
    if (image->thread_storage)
        start_thread_storage(image, image->thread_storage);
    if (image->library_entry && !((attach_function)image->library_entry)(image->start, PROCESS_ATTACH, NULL))
        onus_lack("%s", "the end of a DllMain that gave up");
    is_starting_program = image->program_entry != NULL;
    if (is_starting_program && !_setjmp(before_main))
        ((THEIR_CONVENTION void (*)(void))image->program_entry)();
    is_starting_program = 0;
}

static int failed(uint32_t error)
{
    thread_block[LAST_ERROR] = error;
    return 0;
}

SYSTEM(uint32_t, GetLastError, (void), return (uint32_t)thread_block[LAST_ERROR])
SYSTEM(void, SetLastError, (uint32_t error), failed(error))
SYSTEM(intptr_t, GetCurrentProcess, (void), return -1)
SYSTEM(intptr_t, GetCurrentThread, (void), return -2)
SYSTEM(uint32_t, GetCurrentProcessId, (void), return (uint32_t)getpid())
SYSTEM(uint32_t, GetCurrentThreadId, (void), return (uint32_t)getpid())
SYSTEM(int, IsDebuggerPresent, (void), return 0)
SYSTEM(int, IsThreadAFiber, (void), return 0)
SYSTEM(int, DisableThreadLibraryCalls, (void *image), return 1)
SYSTEM(void *, SetUnhandledExceptionFilter, (void *filter), static void *last; void *before = last; last = filter; return before)
SYSTEM(void, ExitProcess, (uint32_t status), fflush(NULL); _exit((int)status))
SYSTEM(void, Sleep, (uint32_t milliseconds), usleep(1000 * milliseconds))
SYSTEM(void, InitializeSListHead, (void *head), memset(head, 0, 2 * sizeof(void *)))
SYSTEM(int, SystemFunction036, (void *to, uint32_t bytes), fill_randomly(to, bytes); return 1)
SYSTEM(int, BCryptGenRandom, (void *algorithm, void *to, uint32_t bytes, uint32_t flags), fill_randomly(to, bytes); return 0)
SYSTEM(void *, EncodePointer, (void *pointer), return pointer)
SYSTEM(void *, DecodePointer, (void *pointer), return pointer)

/* A failed stack check asks for feature 23, and then ends the process with an interrupt, which is a crash here too. */
SYSTEM(int, IsProcessorFeaturePresent, (uint32_t feature), {
    switch (feature) {
    case 2: case 3: case 6: case 8: case 10: case 12: case 23: return 1;
    case 13: return __builtin_cpu_supports("sse3") != 0;
    case 36: return __builtin_cpu_supports("ssse3") != 0;
    case 37: return __builtin_cpu_supports("sse4.1") != 0;
    case 38: return __builtin_cpu_supports("sse4.2") != 0;
    case 39: return __builtin_cpu_supports("avx") != 0;
    case 40: return __builtin_cpu_supports("avx2") != 0;
    default: return 0;
    }
})

static uint64_t ticks_of(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 10000000 + (uint64_t)now.tv_nsec / 100;
}

/* Windows counts tenths of a microsecond from 1601. */
#define TICKS_BEFORE_1970 116444736000000000ull
SYSTEM(void, GetSystemTimeAsFileTime, (uint64_t *out), *out = ticks_of(CLOCK_REALTIME) + TICKS_BEFORE_1970)
SYSTEM(void, GetSystemTime, (uint16_t *out),
       uint64_t ticks = ticks_of(CLOCK_REALTIME); time_t seconds = (time_t)(ticks / 10000000); struct tm now; gmtime_r(&seconds, &now);
       out[0] = (uint16_t)(now.tm_year + 1900); out[1] = (uint16_t)(now.tm_mon + 1); out[2] = (uint16_t)now.tm_wday; out[3] = (uint16_t)now.tm_mday;
       out[4] = (uint16_t)now.tm_hour; out[5] = (uint16_t)now.tm_min; out[6] = (uint16_t)now.tm_sec; out[7] = (uint16_t)(ticks / 10000 % 1000))
SYSTEM(int, QueryPerformanceCounter, (uint64_t *out), *out = ticks_of(CLOCK_MONOTONIC); return 1)
SYSTEM(int, QueryPerformanceFrequency, (uint64_t *out), *out = 10000000; return 1)
SYSTEM(uint32_t, GetTickCount, (void), return (uint32_t)(ticks_of(CLOCK_MONOTONIC) / 10000))
SYSTEM(uint64_t, GetTickCount64, (void), return ticks_of(CLOCK_MONOTONIC) / 10000)

struct system_info {
    uint32_t architecture, page_size;
    uintptr_t lowest_address, highest_address, processor_mask;
    uint32_t processor_count, processor_type, granularity, level_and_revision;
};
static const struct system_info system_info = {sizeof(void *) == 8 ? 9 : 0, 4096, 0x10000, INTPTR_MAX, 1, 1, sizeof(void *) == 8 ? 8664 : 586, 0x10000, 6};
SYSTEM(void, GetSystemInfo, (struct system_info *out), *out = system_info)
SYSTEM(void, GetNativeSystemInfo, (struct system_info *out), *out = system_info)

/* Every heap is the one heap. A block's exact size stands before it, because HeapSize gives that. */
enum { ZEROED = 8, BLOCK_HEADER = 16 };

static void *resize_block(char *old, uint32_t flags, size_t bytes)
{
    size_t before = old ? *(size_t *)(old - BLOCK_HEADER) : 0;
    char *block = bytes > PTRDIFF_MAX ? NULL : realloc(old ? old - BLOCK_HEADER : NULL, bytes + BLOCK_HEADER);
    if (!block)
        return NULL;
    *(size_t *)block = bytes;
    if ((flags & ZEROED) && bytes > before)
        memset(block + BLOCK_HEADER + before, 0, bytes - before);
    return block + BLOCK_HEADER;
}

SYSTEM(void *, GetProcessHeap, (void), return process_block)
SYSTEM(void *, HeapCreate, (uint32_t flags, size_t first, size_t most), return process_block)
SYSTEM(void *, HeapAlloc, (void *heap, uint32_t flags, size_t bytes), return resize_block(NULL, flags, bytes))
SYSTEM(void *, HeapReAlloc, (void *heap, uint32_t flags, void *old, size_t bytes), return resize_block(old, flags, bytes))
SYSTEM(size_t, HeapSize, (void *heap, uint32_t flags, char *block), return *(size_t *)(block - BLOCK_HEADER))
SYSTEM(int, HeapFree, (void *heap, uint32_t flags, char *block), free(block ? block - BLOCK_HEADER : NULL); return 1)

/* The rights that pages had are not kept, so they are said to have had all. */
enum { ALL_RIGHTS = 0x40 };
SYSTEM(int, VirtualProtect, (uintptr_t start, size_t bytes, uint32_t rights, uint32_t *before), {
    int ours = (rights & 0xee ? PROT_READ : 0) | (rights & 0xcc ? PROT_WRITE : 0) | (rights & 0xf0 ? PROT_EXEC : 0);
    *before = ALL_RIGHTS;
    return mprotect((void *)(start - start % 4096), bytes + start % 4096, ours) == 0;
})

/* With one thread, a critical section is always free to enter. Its depth is the third word of its type. */
struct section { void *debug; int32_t waiting, depth; };
SYSTEM(void, InitializeCriticalSection, (struct section *section), section->depth = 0)
SYSTEM(int, InitializeCriticalSectionAndSpinCount, (struct section *section, uint32_t spins), section->depth = 0; return 1)
SYSTEM(int, InitializeCriticalSectionEx, (struct section *section, uint32_t spins, uint32_t flags), section->depth = 0; return 1)
SYSTEM(void, DeleteCriticalSection, (struct section *section), return)
SYSTEM(void, EnterCriticalSection, (struct section *section), section->depth++)
SYSTEM(int, TryEnterCriticalSection, (struct section *section), section->depth++; return 1)
SYSTEM(void, LeaveCriticalSection, (struct section *section), section->depth--)
SYSTEM(void, InitializeSRWLock, (intptr_t *lock), *lock = 0)
SYSTEM(void, AcquireSRWLockExclusive, (intptr_t *lock), while (*lock) pause(); *lock = -1)
SYSTEM(void, ReleaseSRWLockExclusive, (intptr_t *lock), *lock = 0)
SYSTEM(void, AcquireSRWLockShared, (intptr_t *lock), while (*lock < 0) pause(); ++*lock)
SYSTEM(void, ReleaseSRWLockShared, (intptr_t *lock), --*lock)
SYSTEM(void, WakeAllConditionVariable, (void *condition), return)
SYSTEM(int, InitOnceExecuteOnce, (uintptr_t *once, SYSTEM_CONVENTION int (*function)(void *, void *, void *), void *parameter, void *context),
       return *once || (*once = function(once, parameter, context) != 0))

static uint32_t new_slot(void)
{
    return slot_count + 1 < MOST_SLOTS ? ++slot_count : UINT32_MAX;
}

SYSTEM(uint32_t, TlsAlloc, (void), return new_slot())
SYSTEM(uint32_t, FlsAlloc, (void *at_end), return new_slot())
#define SLOTS_OF(kind)                                                                                                 \
    SYSTEM(void *, kind##GetValue, (uint32_t slot), failed(0); return slots[slot % MOST_SLOTS])                        \
    SYSTEM(int, kind##SetValue, (uint32_t slot, void *value), slots[slot % MOST_SLOTS] = value; return 1)              \
    SYSTEM(int, kind##Free, (uint32_t slot), return 1)
SLOTS_OF(Tls) SLOTS_OF(Fls)

/* The process has no console, no inherited files and no environment. */
SYSTEM(void, GetStartupInfoW, (void *out), memset(out, 0, sizeof(void *) == 8 ? 104 : 68))
SYSTEM(intptr_t, GetStdHandle, (int32_t which), return -9 - which)
SYSTEM(uint32_t, GetFileType, (intptr_t file), enum { PIPE = 3 }; return PIPE)
SYSTEM(int, WriteFile, (intptr_t file, const void *bytes, uint32_t count, uint32_t *written, void *overlapped),
       return (*written = (uint32_t)write(our_descriptor((int)file - 1), bytes, count)) == count)
SYSTEM(const char *, GetCommandLineA, (void), return program_arguments[0])
SYSTEM(const wide *, GetCommandLineW, (void), return u"program")
SYSTEM(const wide *, GetEnvironmentStringsW, (void), return u"\0")
SYSTEM(int, FreeEnvironmentStringsW, (void *strings), return 1)
SYSTEM(uint32_t, GetModuleFileNameW, (void *image, wide *out, uint32_t room), return room < 8 ? 0 : (memcpy(out, u"program", 16), 7))

/* A runtime looks up the functions that older systems lack. The shims serve as each library of the system. */
static void *library_named(const void *name, size_t letter_bytes, int is_loading)
{
    static const char *const ours[] = {"api-ms-", "ext-ms-", "kernel32", "kernelbase", "ntdll"};
    char narrow[256] = "";
    if (!name)
        return last_started->start;
    for (size_t i = 0; i < sizeof narrow - 1 && (narrow[i] = ((const char *)name)[i * letter_bytes]);)
        i++;
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++)
        if (strncasecmp(narrow, ours[i], strlen(ours[i])) == 0)
            return process_block;
    if (is_loading)
        onus_lack("LoadLibrary(\"%s\"), which has no shim", narrow);
    failed(NOT_FOUND);
    return NULL;
}

SYSTEM(void *, GetModuleHandleA, (const char *name), return library_named(name, 1, 0))
SYSTEM(void *, GetModuleHandleW, (const wide *name), return library_named(name, 2, 0))
SYSTEM(void *, LoadLibraryA, (const char *name), return library_named(name, 1, 1))
SYSTEM(void *, LoadLibraryW, (const wide *name), return library_named(name, 2, 1))
SYSTEM(void *, LoadLibraryExW, (const wide *name, void *file, uint32_t flags), return library_named(name, 2, 1))
SYSTEM(int, FreeLibrary, (void *library), return 1)
SYSTEM(void *, GetProcAddress, (void *library, const char *name), {
    /* The runtime does without these, as it does on an older Windows. */
    static const char *const optional[] = {"AppPolicy", "FlsGetValue2", "LCMapStringEx", "LocaleNameToLCID", "LCIDToLocaleName",
                                           "GetSystemTimePreciseAsFileTime", "GetTempPath2"};
    char symbol[256];
    name = (uintptr_t)name >> 16 ? name : "an ordinal";
    snprintf(symbol, sizeof symbol, SYMBOL("%s"), name);
    for (size_t i = 0; i < sizeof optional / sizeof *optional; i++)
        if (strncmp(name, optional[i], strlen(optional[i])) == 0)
            return failed(NO_SUCH_FUNCTION), NULL;
    void *function = library == process_block ? dlsym(RTLD_DEFAULT, symbol) : NULL;
    if (!function)
        onus_lack("GetProcAddress(\"%s\"), which has no shim", name);
    return function;
})
