/* Microsoft's C runtime: ucrtbase, vcruntime and the older msvcrt. Its `long` has 32 bits, and its `wchar_t` 16. */

typedef uint16_t wide;

SHIM(int *, _errno, (void), return &errno)
SAME_AS(labs, abs) SAME_AS(_atoi64, atoll) SAME_AS(_strtoi64, strtoll) SAME_AS(_strtoui64, strtoull)
SAME_AS(_strdup, strdup) SAME_AS(_stricmp, strcasecmp) SAME_AS(_strnicmp, strncasecmp) SAME_AS(_msize, malloc_usable_size)
SAME_AS(_aligned_free, free) SAME_AS(_amsg_exit, abort) SAME_AS(_invalid_parameter_noinfo_noreturn, abort)
SHIM(void *, _aligned_malloc, (size_t bytes, size_t alignment), return memalign(alignment, bytes))
SHIM(int, _callnewh, (size_t bytes), return 0)
SHIM(int, _write, (int file, const void *bytes, unsigned count), return (int)write(our_descriptor(file), bytes, count))
SHIM(int64_t, _time64, (int64_t *out), int64_t now = time(NULL); return out ? *out = now : now)
SHIM(double, _hypot, (double x, double y), return hypot(x, y))
SHIM(int, _isnan, (double x), return isnan(x) != 0)
SHIM(int, _finite, (double x), return isfinite(x) != 0)
SHIM(void, _assert, (const char *condition, const char *file, unsigned line),
     fprintf(stderr, "Assertion failed: %s, file %s, line %u\n", condition, file, line); abort())
SAME_AS(_wassert, abort)

static int64_t clamped(int64_t number, int64_t lowest, int64_t highest)
{
    if (number >= lowest && number <= highest)
        return number;
    errno = ERANGE;
    return number < lowest ? lowest : highest;
}

SHIM(int32_t, strtol, (const char *text, char **end, int base), return (int32_t)clamped(strtoll(text, end, base), INT32_MIN, INT32_MAX))
SHIM(uint32_t, strtoul, (const char *text, char **end, int base), int64_t number = strtoll(text, end, base);
     return number == clamped(number, -(int64_t)UINT32_MAX, UINT32_MAX) ? (uint32_t)number : UINT32_MAX)

SHIM(int32_t, atoi, (const char *text), return (int32_t)clamped(atoll(text), INT32_MIN, INT32_MAX))
SHIM(int32_t, atol, (const char *text), return (int32_t)clamped(atoll(text), INT32_MIN, INT32_MAX))

/* The runtime ends the process where the room does not suffice. Only `_TRUNCATE` as the count lets a text be cut. */
static int copy_checked(char *to, size_t room, const char *from, size_t most)
{
    enum { WAS_CUT = 80 };
    size_t length = strnlen(from, most), kept = length < room ? length : room - 1;
    if (!room || (kept < length && most != SIZE_MAX))
        abort();
    *(char *)mempcpy(to, from, kept) = 0;
    return kept < length ? WAS_CUT : 0;
}

SAME_AS(strncpy_s, copy_checked)
SHIM(int, strcpy_s, (char *to, size_t room, const char *from), return copy_checked(to, room, from, strlen(from)))
SHIM(int, strcat_s, (char *to, size_t room, const char *from), size_t used = strnlen(to, room);
     return copy_checked(to + used, room - used, from, strlen(from)))
SHIM(int, memcpy_s, (void *to, size_t room, const void *from, size_t bytes), if (bytes > room) abort(); memcpy(to, from, bytes); return 0)

SHIM(int, rand_s, (uint32_t *out), fill_randomly(out, sizeof *out); return 0)
static uint32_t random_state = 1;
SHIM(void, srand, (unsigned seed), random_state = seed)
SHIM(int, rand, (void), random_state = random_state * 214013 + 2531011; return random_state >> 16 & 0x7fff)

/* The bits of `_pctype`, which GetStringTypeW has too. */
static int classes_of(int letter)
{
    static int (*const tests[])(int) = {isupper, islower, isdigit, isspace, ispunct, iscntrl, isblank, isxdigit, isalpha};
    int classes = 0;
    for (size_t i = 0; i < sizeof tests / sizeof *tests && letter >= 0 && letter < 128; i++)
        classes |= tests[i](letter) ? 1 << i : 0;
    return classes;
}

#define CLASS(name, mask) SHIM(int, name, (int letter), return classes_of(letter) & mask)
CLASS(isupper, 1) CLASS(islower, 2) CLASS(isdigit, 4) CLASS(isspace, 8) CLASS(ispunct, 0x10) CLASS(iscntrl, 0x20) CLASS(isblank, 0x40)
CLASS(isxdigit, 0x80) CLASS(isalpha, 0x103) CLASS(isalnum, 0x107) CLASS(isgraph, 0x117)
SHIM(int, isprint, (int letter), return letter == '\t' ? 0 : classes_of(letter) & 0x157)
SHIM(int, _isctype, (int letter, int mask), return classes_of(letter) & mask)

/* The "C" locale, which is the only one. MinGW's own printf asks for these. */
SHIM(int, ___lc_codepage_func, (void), return 0)
SHIM(int, ___mb_cur_max_func, (void), return 1)
VARIABLE(int, __mb_cur_max) = 1;
SHIM(const void *, localeconv, (void), static const char *const marks[] = {".", "", "", "", "", "", "", "", "", "", NULL, NULL}; return marks)

SHIM(void *, __acrt_iob_func, (unsigned number), return shim__iob[number % 3])
SHIM(void *, __iob_func, (void), return shim__iob)
SHIM(int, __stdio_common_vfprintf, (uint64_t options, void *stream, const char *format, void *locale, their_list given), TAKE(list, given);
     return vfprintf(our_stream(stream), our_format(format, list), list))

/* The functions that end in `_s` take a size behind each buffer, and say so in the first bit of the options. */
SHIM(int, __stdio_common_vsscanf, (uint64_t options, const char *text, size_t room, const char *format, void *locale, their_list given), TAKE(list, given);
     if ((options & 1) || room != SIZE_MAX) onus_lack("%s, which has no shim", "a form of sscanf that takes sizes");
     return vsscanf(text, our_scan_format(format), list))

/* Only `snprintf` follows ISO C. The older functions give -1 for a text that was cut, and leave out its NUL. */
enum { AS_ISO_C = 2 };
static int print_to(uint64_t options, char *out, size_t room, const char *format, va_list list)
{
    char *text;
    int length = vasprintf(&text, our_format(format, list), list);
    if (length < 0)
        return -1;
    if (out)
        memcpy(out, text, (size_t)length < room ? (size_t)length + 1 : room);
    if (out && room && (size_t)length >= room && (options & AS_ISO_C))
        out[room - 1] = 0;
    free(text);
    return out && (size_t)length > room && !(options & AS_ISO_C) ? -1 : length;
}

SHIM(int, __stdio_common_vsprintf, (uint64_t options, char *out, size_t room, const char *format, void *locale, their_list given), TAKE(list, given);
     return print_to(options, out, room, format, list))
SHIM(int, _snprintf, (char *out, size_t room, const char *format, ...), START(list, format); return print_to(0, out, room, format, list))
SHIM(int, _vsnprintf, (char *out, size_t room, const char *format, their_list given), TAKE(list, given); return print_to(0, out, room, format, list))

/* Start-up. A program's is left once its constructors have run, since `main` comes next. */
static jmp_buf before_main;
static int is_starting_program;

SHIM(void, _initterm, (THEIR_CONVENTION void (**first)(void), THEIR_CONVENTION void (**end)(void)), {
    for (; first < end; first++)
        if (*first)
            (*first)();
    if (is_starting_program)
        _longjmp(before_main, 1);
})
SHIM(int, _initterm_e, (THEIR_CONVENTION int (**first)(void), THEIR_CONVENTION int (**end)(void)), {
    int error = 0;
    for (; first < end && !error; first++)
        error = *first ? (*first)() : 0;
    return error;
})

/* These arrange for the end of a process, its arguments or its other threads, and a run has none of those. */
#define NOTHING_TO_DO(name) SHIM(int, name, (void), return 0)
NOTHING_TO_DO(_initialize_onexit_table) NOTHING_TO_DO(_register_onexit_function) NOTHING_TO_DO(_crt_atexit)
NOTHING_TO_DO(_configure_narrow_argv) NOTHING_TO_DO(_configure_wide_argv) NOTHING_TO_DO(_initialize_narrow_environment)
NOTHING_TO_DO(_initialize_wide_environment) NOTHING_TO_DO(_set_app_type) NOTHING_TO_DO(_set_fmode) NOTHING_TO_DO(_set_new_mode)
NOTHING_TO_DO(_configthreadlocale) NOTHING_TO_DO(_lock) NOTHING_TO_DO(_unlock)
SHIM(void *, _onexit, (void *function), return function)
SHIM(void *, __dllonexit, (void *function), return function)
SHIM(int *, __p__commode, (void), static int mode; return &mode)
