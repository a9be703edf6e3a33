/* Formatted text, and the three standard streams. */

/* Where the target has the arguments behind `...` in a row in memory, a `va_list` that has used up its registers reads them. */
#if defined FOR_WINDOWS && defined __x86_64__
typedef char *their_list;
#define START(ours, last) __builtin_ms_va_list theirs; __builtin_ms_va_start(theirs, last); TAKE(ours, theirs)
#define TAKE(ours, theirs) va_list ours = {{48, 304, theirs, NULL}}
#elif defined FOR_APPLE && defined __aarch64__
typedef char *their_list;
#define START(ours, last) va_list ours; va_start(ours, last); ours.__gr_offs = ours.__vr_offs = 0
#define TAKE(ours, theirs) va_list ours = {.__stack = theirs}
#else
typedef va_list their_list;
#define START(ours, last) va_list ours; va_start(ours, last)
#define TAKE(ours, theirs) va_list ours; va_copy(ours, theirs)
#endif

/* Writes one conversion, from behind its flags and width, as the C library here spells it. Returns what follows it. */
static const char *translate_conversion(const char *theirs, char **ours)
{
#if defined FOR_WINDOWS
    static const char *const spellings[][2] = {
        {"I64", "ll"}, {"I32", ""}, {"I", "z"}, {"ll", "ll"}, {"hs", "s"}, {"ls", NULL}, {"ws", NULL}, {"lc", NULL}, {"S", NULL},
        {"C", NULL}, {"l", ""}, {"L", ""}, {"p", sizeof(void *) == 8 ? ".16zX" : ".8zX"}};
#elif defined FOR_APPLE && defined __aarch64__
    static const char *const spellings[][2] = {{"L", ""}};
#else
    static const char *const spellings[][2] = {{"%", "%"}};
#endif
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        size_t length = strlen(spellings[i][0]);
        if (strncmp(theirs, spellings[i][0], length) != 0)
            continue;
        if (!spellings[i][1])
            onus_lack("the conversion `%%%s` of printf, which has no shim", spellings[i][0]);
        *ours = stpcpy(*ours, spellings[i][1]);
        return theirs + length;
    }
    *(*ours)++ = *theirs;
    return *theirs ? theirs + 1 : theirs;
}

/* Each system spells a NaN with a sign, and a null pointer in a field, in a way of its own. */
static void check_is_spelled_alike(const char *format, va_list given)
{
    int types[64];
    size_t count = parse_printf_format(format, sizeof types / sizeof *types, types);
    va_list list;
    va_copy(list, given);
    for (size_t i = 0; i < count && i < sizeof types / sizeof *types; i++) {
        int type = types[i] & ~PA_FLAG_MASK, is_longest = types[i] & PA_FLAG_LONG_LONG;
        if (type == PA_DOUBLE) {
            long double number = is_longest ? va_arg(list, long double) : va_arg(list, double);
            if (isnan(number) && signbit(number))
                onus_lack("%s, which has no shim", "the printing of a NaN with a sign");
        } else if (is_longest) {
            (void)va_arg(list, long long);
        } else if (!va_arg(list, void *) && type == PA_POINTER) {
            onus_lack("%s, which has no shim", "the printing of a null pointer in a field");
        }
    }
    va_end(list);
}

/* The result is good until the next call. */
static const char *our_format(const char *theirs, va_list list)
{
    static char *kept;
    char *ours = kept = realloc(kept, 4 * strlen(theirs) + 1);
    if (!kept)
        abort();
    while (*theirs) {
        if ((*ours++ = *theirs++) != '%')
            continue;
#ifndef FOR_WINDOWS
        if (*theirs == 'p') {
            ours = stpcpy(ours - 1, "0x%lx");
            theirs++;
            continue;
        }
#endif
        size_t flags = strspn(theirs, "-+ #0123456789.*");
        ours = mempcpy(ours, theirs, flags);
        theirs = translate_conversion(theirs + flags, &ours);
    }
    *ours = 0;
    check_is_spelled_alike(kept, list);
    return kept;
}

/* The target's `stdin`, `stdout` and `stderr` point here. The size is that of a `FILE` of Windows, which has them in a row. */
VARIABLE(char[3][sizeof(void *) == 8 ? 48 : 32], _iob);

static FILE *our_stream(const void *theirs)
{
    if (theirs != shim__iob[1] && theirs != shim__iob[2])
        onus_lack("%s, which is not here", "a stream other than its standard output and error");
    return theirs == shim__iob[1] ? stdout : stderr;
}

SHIM(int, printf, (const char *format, ...), START(list, format); return vprintf(our_format(format, list), list))
SHIM(int, vprintf, (const char *format, their_list given), TAKE(list, given); return vprintf(our_format(format, list), list))
SHIM(int, fprintf, (void *stream, const char *format, ...), START(list, format); return vfprintf(our_stream(stream), our_format(format, list), list))
SHIM(int, vfprintf, (void *stream, const char *format, their_list given), TAKE(list, given); return vfprintf(our_stream(stream), our_format(format, list), list))
SHIM(int, sprintf, (char *out, const char *format, ...), START(list, format); return vsprintf(out, our_format(format, list), list))
SHIM(int, vsprintf, (char *out, const char *format, their_list given), TAKE(list, given); return vsprintf(out, our_format(format, list), list))
SHIM(int, snprintf, (char *out, size_t room, const char *format, ...), START(list, format); return vsnprintf(out, room, our_format(format, list), list))
SHIM(int, vsnprintf, (char *out, size_t room, const char *format, their_list given), TAKE(list, given); return vsnprintf(out, room, our_format(format, list), list))

/* The result is good until the next call. Before a conversion of a whole number, an `l` of Windows changes nothing. */
static const char *our_scan_format(const char *theirs)
{
#ifdef FOR_WINDOWS
    static char *kept;
    char *ours = kept = realloc(kept, 4 * strlen(theirs) + 1);
    if (!kept)
        abort();
    while (*theirs) {
        if ((*ours++ = *theirs++) != '%')
            continue;
        size_t flags = strspn(theirs, "*0123456789");
        ours = mempcpy(ours, theirs, flags);
        theirs += flags;
        if (strchr("lL", theirs[0]) && theirs[0] && theirs[1] && strchr("aefgAEFG", theirs[1]))
            *ours++ = 'l', theirs++;
        else
            theirs = translate_conversion(theirs, &ours);
    }
    *ours = 0;
    return kept;
#else
    return theirs;
#endif
}

SHIM(int, sscanf, (const char *text, const char *format, ...), START(list, format); return vsscanf(text, our_scan_format(format), list))
SAME(puts) SAME(putchar)
SHIM(int, fputs, (const char *text, void *stream), return fputs(text, our_stream(stream)))
SHIM(int, fputc, (int letter, void *stream), return fputc(letter, our_stream(stream)))
SHIM(int, putc, (int letter, void *stream), return fputc(letter, our_stream(stream)))
SHIM(size_t, fwrite, (const void *items, size_t size, size_t count, void *stream), return fwrite(items, size, count, our_stream(stream)))
SHIM(int, fflush, (void *stream), return fflush(stream ? our_stream(stream) : NULL))

static int our_descriptor(int theirs)
{
    if (theirs != STDOUT_FILENO && theirs != STDERR_FILENO)
        onus_lack("%s, which is not here", "a file other than its standard output and error");
    return theirs;
}
