/* What ISO C has, and what compilers call on their own. */

SAME(malloc) SAME(calloc) SAME(realloc) SAME(free)
SAME(memcpy) SAME(memmove) SAME(memset) SAME(memchr)
SAME(strlen) SAME(strnlen) SAME(strcpy) SAME(strncpy) SAME(strcat) SAME(strncat) SAME(strdup)
SAME(strchr) SAME(strrchr) SAME(strstr) SAME(strspn) SAME(strcspn) SAME(strpbrk) SAME(strtok) SAME(strerror)
SAME(abs) SAME(atoll) SAME(toupper) SAME(tolower) SAME(getenv)
SAME(abort) SAME(exit) SAME(_exit) SAME(_Exit)
SHIM(long long, llabs, (long long number), return llabs(number))

/* Apple's functions set `errno` where there is no number to read. */
#ifdef FOR_APPLE
#define IF_NO_NUMBER errno = EINVAL
#else
#define IF_NO_NUMBER
#endif
#define READS_NUMBER(type, name)                                                                                       \
    SHIM(type, name, (const char *text, char **end, int base), char *last = (char *)text;                              \
         type number = name(text, &last, base); if (last == text) { IF_NO_NUMBER; } if (end) *end = last; return number)
READS_NUMBER(long long, strtoll) READS_NUMBER(unsigned long long, strtoull)

static void fill_randomly(void *to, size_t bytes)
{
    for (ssize_t got = 0; bytes; to = (char *)to + got, bytes -= (size_t)got)
        if ((got = getrandom(to, bytes, 0)) < 0)
            abort();
}

SHIM(const char *, setlocale, (int category, const char *name),
     if (name && strcmp(name, "C") != 0) onus_lack("the locale \"%s\", which is not here", name); return "C")
SHIM(double, atof, (const char *text), return atof(text))
SHIM(double, strtod, (const char *text, char **end), return strtod(text, end))
SHIM(float, strtof, (const char *text, char **end), return strtof(text, end))
/* A run ends with its call, so nothing would call these functions. */
SHIM(int, atexit, (void *function), return 0)

/* Windows gives only the sign of a difference. */
#ifdef FOR_WINDOWS
#define ORDER(difference) ({ int order = (difference); (order > 0) - (order < 0); })
#else
#define ORDER(difference) (difference)
#endif
SHIM(int, memcmp, (const void *a, const void *b, size_t bytes), return ORDER(memcmp(a, b, bytes)))
SHIM(int, strcmp, (const char *a, const char *b), return ORDER(strcmp(a, b)))
SHIM(int, strncmp, (const char *a, const char *b, size_t bytes), return ORDER(strncmp(a, b, bytes)))

typedef THEIR_CONVENTION int (*comparison)(const void *, const void *);

static int compare_through(const void *a, const void *b, void *compare)
{
    return ((comparison)compare)(a, b);
}

SHIM(void, qsort, (void *items, size_t count, size_t size, void *compare), qsort_r(items, count, size, compare_through, compare))
SHIM(const void *, bsearch, (const void *key, const char *items, size_t count, size_t size, comparison compare), {
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = compare(key, items + middle * size);
        if (order == 0)
            return items + middle * size;
        *(order < 0 ? &high : &low) = middle + (order > 0);
    }
    return NULL;
})

#define OF_ONE(name) SHIM(double, name, (double x), return name(x)) SHIM(float, name##f, (float x), return name##f(x))
#define OF_TWO(name) SHIM(double, name, (double x, double y), return name(x, y)) SHIM(float, name##f, (float x, float y), return name##f(x, y))
OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh)
OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh) OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(log) OF_ONE(log2) OF_ONE(log10)
OF_ONE(log1p) OF_ONE(sqrt) OF_ONE(cbrt) OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc) OF_ONE(round) OF_ONE(rint)
OF_ONE(nearbyint) OF_ONE(erf) OF_ONE(erfc) OF_ONE(lgamma) OF_ONE(tgamma)
OF_TWO(pow) OF_TWO(atan2) OF_TWO(fmod) OF_TWO(remainder) OF_TWO(hypot) OF_TWO(fmin) OF_TWO(fmax) OF_TWO(copysign) OF_TWO(nextafter)
SHIM(double, ldexp, (double x, int exponent), return ldexp(x, exponent))
SHIM(double, scalbn, (double x, int exponent), return scalbn(x, exponent))
SHIM(double, frexp, (double x, int *exponent), return frexp(x, exponent))
SHIM(double, modf, (double x, double *whole), return modf(x, whole))
SHIM(double, fma, (double x, double y, double z), return fma(x, y, z))
SHIM(long, lround, (double x), return lround(x))
SHIM(long, lrint, (double x), return lrint(x))
SHIM(long long, llround, (double x), return llround(x))
SHIM(long long, llrint, (double x), return llrint(x))

/* The widest integers, which the processor cannot divide. */
#if defined FOR_WINDOWS && defined __i386__
SHIM(int64_t, __divdi3, (int64_t a, int64_t b), return a / b)
SHIM(int64_t, __moddi3, (int64_t a, int64_t b), return a % b)
SHIM(uint64_t, __udivdi3, (uint64_t a, uint64_t b), return a / b)
SHIM(uint64_t, __umoddi3, (uint64_t a, uint64_t b), return a % b)
#elif defined FOR_WINDOWS || defined FOR_APPLE
SHIM(__int128, __divti3, (__int128 a, __int128 b), return a / b)
SHIM(__int128, __modti3, (__int128 a, __int128 b), return a % b)
SHIM(__uint128_t, __udivti3, (__uint128_t a, __uint128_t b), return a / b)
SHIM(__uint128_t, __umodti3, (__uint128_t a, __uint128_t b), return a % b)
#endif

VARIABLE(uintptr_t, __stack_chk_guard) = (uintptr_t)0x2f8a6c1b9d47e300;
SHIM(void, __stack_chk_fail, (void), abort())
