/* What only libSystem has. */

SHIM(int *, __error, (void), return &errno)
SAME_AS(__bzero, bzero) SAME_AS(__toupper, toupper) SAME_AS(__tolower, tolower) SAME_AS(malloc_size, malloc_usable_size)
SHIM(void, __assert_rtn, (const char *function, const char *file, int line, const char *condition),
     fprintf(stderr, "Assertion failed: (%s), function %s, file %s, line %d.\n", condition, function, file, line); abort())
VARIABLE(void *, __stdinp) = shim__iob[0];
VARIABLE(void *, __stdoutp) = shim__iob[1];
VARIABLE(void *, __stderrp) = shim__iob[2];

enum { APPLE_EOVERFLOW = 84 };
SHIM(int, memset_s, (void *to, size_t room, int byte, size_t bytes), if (!to) return EINVAL;
     memset(to, byte, bytes < room ? bytes : room); return bytes > room ? APPLE_EOVERFLOW : 0)

#define PATTERN(size)                                                                                                  \
    SHIM(void, memset_pattern##size, (char *to, const char *pattern, size_t bytes), for (size_t i = 0; i < bytes; i++) to[i] = pattern[i % size])
PATTERN(4) PATTERN(8) PATTERN(16)

struct both { double sine, cosine; };
struct both_floats { float sine, cosine; };
SHIM(struct both, __sincos_stret, (double x), return (struct both){sin(x), cos(x)})
SHIM(struct both_floats, __sincosf_stret, (float x), return (struct both_floats){sinf(x), cosf(x)})
SHIM(double, __exp10, (double x), return exp10(x))

/* Park and Miller's generator. */
static uint64_t random_state = 1;
SHIM(void, srand, (unsigned seed), random_state = seed)
SHIM(int, rand, (void), return (int)(random_state = (random_state ? random_state : 123459876) * 16807 % 2147483647))

struct time_of_day { long seconds; int microseconds; };
SHIM(int, gettimeofday, (struct time_of_day *now), struct timeval ours; gettimeofday(&ours, NULL);
     now->seconds = ours.tv_sec; now->microseconds = (int)ours.tv_usec; return 0)

/* Every zone is the one heap. */
static void *zone[32];
SHIM(void *, malloc_default_zone, (void), return zone)
SHIM(void *, malloc_create_zone, (void), return zone)
SHIM(void, malloc_set_zone_name, (void), return)
SHIM(void *, malloc_zone_malloc, (void *any, size_t bytes), return malloc(bytes))
SHIM(void *, malloc_zone_calloc, (void *any, size_t count, size_t size), return calloc(count, size))
SHIM(void *, malloc_zone_realloc, (void *any, void *old, size_t bytes), return realloc(old, bytes))
SHIM(void, malloc_zone_free, (void *any, void *old), free(old))
/* SQLite and others ask a zone for a block's size through its third word. */
SHIM(size_t, malloc_zone_size, (void *any, void *block), return malloc_usable_size(block))

SHIM(void, os_unfair_lock_lock, (uint32_t *lock), if ((*lock)++) __builtin_trap())
SHIM(void, os_unfair_lock_unlock, (uint32_t *lock), *lock = 0)
SHIM(void, dispatch_once_f, (long *once, void *context, void (*function)(void *)), if (!*once) *once = 1, function(context), *once = ~0L)
SHIM(int, _tlv_atexit, (void), return 0)

/* A library chooses its implementation by these, so each tells what the processor at hand can do. */
static int machine_fact(const char *name)
{
#ifdef __aarch64__
    static const struct { const char *name; unsigned long bit; } features[] = {
        {"neon", HWCAP_ASIMD}, {"AdvSIMD", HWCAP_ASIMD}, {"floatingpoint", HWCAP_FP}, {"armv8_crc32", HWCAP_CRC32},
        {"armv8_1_atomics", HWCAP_ATOMICS}, {"armv8_2_sha512", HWCAP_SHA512}, {"armv8_2_sha3", HWCAP_SHA3},
        {"arm.FEAT_AES", HWCAP_AES}, {"arm.FEAT_PMULL", HWCAP_PMULL}, {"arm.FEAT_SHA1", HWCAP_SHA1}, {"arm.FEAT_SHA256", HWCAP_SHA2},
        {"arm.FEAT_SHA512", HWCAP_SHA512}, {"arm.FEAT_SHA3", HWCAP_SHA3}, {"arm.FEAT_LSE", HWCAP_ATOMICS},
        {"arm.FEAT_CRC32", HWCAP_CRC32}, {"arm.FEAT_DotProd", HWCAP_ASIMDDP}};
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (strncmp(name, "hw.optional.", 12) == 0 && strcmp(name + 12, features[i].name) == 0)
            return (getauxval(AT_HWCAP) & features[i].bit) != 0;
#endif
    static const char *const counts[] = {"hw.ncpu", "hw.activecpu", "hw.logicalcpu", "hw.physicalcpu"};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (strcmp(name, counts[i]) == 0)
            return 1;
    onus_lack("sysctlbyname(\"%s\"), which has no shim", name);
}

SHIM(int, sysctlbyname, (const char *name, void *out, size_t *bytes), int fact = machine_fact(name);
     if (out) memcpy(out, &fact, checked(sizeof fact, *bytes)); *bytes = sizeof fact; return 0)

/* Apple's <ctype.h> reads this table in place. */
struct runes { char header[60]; uint32_t classes[256]; int32_t lower[256], upper[256]; };
VARIABLE(struct runes, _DefaultRuneLocale);
SHIM(int, __maskrune, (int letter, unsigned long mask), return letter >= 0 && letter < 256 ? (int)(shim__DefaultRuneLocale.classes[letter] & mask) : 0)

static uint32_t classes_of(int letter)
{
    static int (*const tests[])(int) = {isalpha, iscntrl, isdigit, isgraph, islower, ispunct, isspace, isupper, isxdigit, isblank, isprint};
    uint32_t classes = isdigit(letter) ? letter - '0' : isxdigit(letter) ? tolower(letter) - 'a' + 10 : 0;
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++)
        classes |= tests[i](letter) ? 0x100u << i : 0;
    return classes;
}

static void start_as_its_system(struct image *image)
{
    zone[2] = shim_malloc_zone_size;
    for (int letter = 0; letter < 256; letter++) {
        shim__DefaultRuneLocale.classes[letter] = classes_of(letter);
        shim__DefaultRuneLocale.lower[letter] = tolower(letter);
        shim__DefaultRuneLocale.upper[letter] = toupper(letter);
    }
}

/* Their callers expect these two to keep every register. The loader has put the address of the thread's data into the second
 * word of each variable, whose third is its offset. Linux grows a stack without being probed. */
__asm__(".text\n.globl " SYMBOL("_tlv_bootstrap") ", " SYMBOL("__chkstk_darwin") "\n" SYMBOL("_tlv_bootstrap") ":\n"
#ifdef __aarch64__
        " ldp x16, x17, [x0, 8]\n add x0, x16, x17\n"
#else
        " mov 8(%rdi), %rax\n add 16(%rdi), %rax\n"
#endif
        SYMBOL("__chkstk_darwin") ":\n ret\n");
