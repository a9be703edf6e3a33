/* Built for every platform whose code onus runs. Each function meets one thing that a loader or a caller can get wrong. */
typedef __SIZE_TYPE__ size_t;
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#define IMPORT __declspec(dllimport)
#define ERRNO _errno
#else
#define EXPORT
#define IMPORT
#endif
#if defined __APPLE__
#define ERRNO __error
#elif !defined _WIN32
#define ERRNO __errno_location
#endif

IMPORT void *malloc(size_t), free(void *), qsort(void *, size_t, size_t, int (*)(const void *, const void *));
IMPORT size_t strlen(const char *);
IMPORT long strtol(const char *, char **, int);
IMPORT double pow(double, double);
IMPORT int *ERRNO(void), puts(const char *), sprintf(char *, const char *, ...);
IMPORT int mystery(int), of_neighbour(int);

EXPORT unsigned long next_long(unsigned long n) { return n + 1; }
EXPORT int widen(signed char a, unsigned short b) { return a * 100000 + b; }
EXPORT double mix(int a, double b, float c, long long d) { return a + b * c + (double)(int)(d >> 32); }

/* Apple's arm64 packs these on the stack, and every other platform gives each a word. */
EXPORT int eleven(int a, int b, int c, int d, int e, int f, int g, int h, char i, short j, int k) { return a + h + 10 * i + 100 * j + 1000 * k; }

EXPORT int sum(int count, ...)
{
    __builtin_va_list list;
    int total = 0;
    __builtin_va_start(list, count);
    while (count--)
        total += __builtin_va_arg(list, int);
    return total;
}

/* Its address is in data, so it needs a relocation. */
static const char *const names[] = {"zero", "one", "two"};
EXPORT const char *name_of(unsigned n) { return names[n % 3]; }

static volatile int chosen;
#ifdef _WIN32
int _fltused;
int __stdcall start(void *image, unsigned reason, void *reserved) { chosen = 7; return 1; }
#else
__attribute__((constructor)) static void start(void) { chosen = 7; }
#endif
EXPORT int initialised(void) { return chosen; }

static _Thread_local volatile int of_thread = 40;
EXPORT int counted(int n) { return of_thread += n; }
#ifdef _WIN32
/* What a C runtime would give the linker. */
__attribute__((section(".tls"))) char _tls_start;
__attribute__((section(".tls$ZZZ"))) char _tls_end;
unsigned _tls_index;
const struct { void *start, *end, *index, *callbacks; unsigned zero_bytes, flags; } _tls_used = {&_tls_start, &_tls_end, &_tls_index};

/* `__chkstk` reads the stack's limit from the thread block, and the block points at itself. */
EXPORT int has_thread_block(void)
{
    void **block;
#ifdef _WIN64
    __asm__("mov %%gs:0x30, %0" : "=r"(block));
#else
    __asm__("mov %%fs:0x18, %0" : "=r"(block));
#endif
    return block[6] == block && (char *)block[2] < (char *)&block;
}
#endif

/* Off Windows it is built with a stack protector. */
EXPORT int prints_to_buffer(int n)
{
    char text[40];
    sprintf(text, "%ld:%s:%.1f", (long)n, "x", 2.5);
    return (int)strlen(text) * 1000 + text[0];
}

EXPORT int overflows(const char *text) { strtol(text, 0, 10); return *ERRNO(); }
EXPORT double cube(double x) { return pow(x, 3); }
EXPORT int greets(void) { return puts("hello") >= 0; }

static int descending(const void *a, const void *b) { return *(const unsigned char *)b - *(const unsigned char *)a; }
EXPORT void sorts(unsigned char *bytes, unsigned count) { qsort(bytes, count, 1, descending); }
EXPORT int visits(int n, int (*visit)(int, double)) { return visit(n, 0.5) + visit(n + 1, 1.5); }

EXPORT int needs_mystery(int n) { return n == 77 ? mystery(n) : n; }
EXPORT int asks_neighbour(int n) { return of_neighbour(n) + 1; }
EXPORT int crashes(volatile int *pointer) { return *pointer; }

EXPORT int hides_a_case(const unsigned char *bytes)
{
    if (bytes[0] != 'k')
        return 0;
    chosen = 7;
    if (bytes[1] != 'e')
        return 0;
    chosen = 7;
    return bytes[2] == 'y';
}

/* No processor or emulator here has the instruction: it is of Cyrix, or of Apple's matrix unit, or of a coprocessor. */
EXPORT int is_too_new(void)
{
#if defined __x86_64__ || defined __i386__
    __asm__ volatile(".byte 0x0f, 0x3d");
#elif defined __aarch64__
    __asm__ volatile(".inst 0x00201220");
#else
    __asm__ volatile("mrc p3, 0, r0, c0, c0, 0" : : : "r0");
#endif
    return 1;
}

struct node { struct node *next; int key; };
EXPORT int counter;
EXPORT __attribute__((noinline)) int scale(int x, int by) { return x * by + counter; }
EXPORT int second_key(struct node *node) { return node->next->key; }
EXPORT int scaled(struct node *node) { return scale(node->key, 7) + 1; }
EXPORT void marks(struct node *node, int limit) { if (node->key == 0x5eed1234) counter = limit; }
EXPORT unsigned char twice(unsigned char n) { return 2 * n; }

#ifdef __i386__
EXPORT int __attribute__((stdcall)) by_stdcall(int a, int b) { return a - 2 * b; }
EXPORT int __attribute__((fastcall)) by_fastcall(int a, int b, int c) { return a - 2 * b + 5 * c; }
EXPORT int __attribute__((thiscall)) by_thiscall(int a, int b) { return a - 3 * b; }
#endif
