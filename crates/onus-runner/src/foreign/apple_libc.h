/* As much of a C library's headers as a claim about Apple's code commonly needs. Each of the usual names includes this. */
#pragma once
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

typedef long ssize_t, time_t;
typedef long long off_t;
typedef int pid_t;
typedef struct __sFILE FILE;

extern FILE *__stdinp, *__stdoutp, *__stderrp;
#define stdin __stdinp
#define stdout __stdoutp
#define stderr __stderrp
#define EOF (-1)
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 0x7fffffff

int *__error(void);
#define errno (*__error())
enum { EPERM = 1, ENOENT, EINTR = 4, EIO, EBADF = 9, ENOMEM = 12, EACCES, EBUSY = 16, EEXIST, EINVAL = 22, EDOM = 33, ERANGE, EAGAIN };
enum { E2BIG = 7, EFAULT = 14, ENOSPC = 28, ENOTSUP = 45, ENOSYS = 78, EOVERFLOW = 84, EILSEQ = 92 };

typedef int wint_t;
typedef union { char bytes[128]; long long aligned; } mbstate_t;
size_t wcslen(const wchar_t *);

#define PRId32 "d"
#define PRIu32 "u"
#define PRIx32 "x"
#define PRId64 "lld"
#define PRIu64 "llu"
#define PRIx64 "llx"

#define assert(condition) ((condition) ? (void)0 : __builtin_abort())
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VAL __builtin_huge_val()
#define M_PI 3.14159265358979323846
#define M_E 2.71828182845904523536
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)

void *malloc(size_t), *calloc(size_t, size_t), *realloc(void *, size_t), free(void *);
_Noreturn void abort(void), exit(int);
int abs(int), atoi(const char *), rand(void);
long labs(long), atol(const char *), strtol(const char *, char **, int);
long long llabs(long long), strtoll(const char *, char **, int);
unsigned long strtoul(const char *, char **, int);
unsigned long long strtoull(const char *, char **, int);
double atof(const char *), strtod(const char *, char **);
void srand(unsigned), qsort(void *, size_t, size_t, int (*)(const void *, const void *));
void *bsearch(const void *, const void *, size_t, size_t, int (*)(const void *, const void *));
char *getenv(const char *);
time_t time(time_t *);
ssize_t write(int, const void *, size_t);

void *memcpy(void *, const void *, size_t), *memmove(void *, const void *, size_t), *memset(void *, int, size_t), *memchr(const void *, int, size_t);
int memcmp(const void *, const void *, size_t), strcmp(const char *, const char *), strncmp(const char *, const char *, size_t);
int strcasecmp(const char *, const char *), strncasecmp(const char *, const char *, size_t);
size_t strlen(const char *), strnlen(const char *, size_t), strspn(const char *, const char *), strcspn(const char *, const char *);
char *strcpy(char *, const char *), *strncpy(char *, const char *, size_t), *strcat(char *, const char *), *strncat(char *, const char *, size_t);
char *strchr(const char *, int), *strrchr(const char *, int), *strstr(const char *, const char *), *strdup(const char *), *strerror(int);

int printf(const char *, ...), fprintf(FILE *, const char *, ...), sprintf(char *, const char *, ...), snprintf(char *, size_t, const char *, ...);
int sscanf(const char *, const char *, ...), vsnprintf(char *, size_t, const char *, va_list), puts(const char *), putchar(int), fputs(const char *, FILE *), fputc(int, FILE *), fflush(FILE *);
size_t fwrite(const void *, size_t, size_t, FILE *);

int isalpha(int), isalnum(int), isdigit(int), isxdigit(int), isspace(int), isupper(int), islower(int), ispunct(int), isprint(int);
int isgraph(int), iscntrl(int), isblank(int), toupper(int), tolower(int);

#define ONUS_OF_ONE(name) double name(double); float name##f(float);
#define ONUS_OF_TWO(name) double name(double, double); float name##f(float, float);
ONUS_OF_ONE(sin) ONUS_OF_ONE(cos) ONUS_OF_ONE(tan) ONUS_OF_ONE(asin) ONUS_OF_ONE(acos) ONUS_OF_ONE(atan) ONUS_OF_ONE(sinh)
ONUS_OF_ONE(cosh) ONUS_OF_ONE(tanh) ONUS_OF_ONE(exp) ONUS_OF_ONE(exp2) ONUS_OF_ONE(expm1) ONUS_OF_ONE(log) ONUS_OF_ONE(log2)
ONUS_OF_ONE(log10) ONUS_OF_ONE(log1p) ONUS_OF_ONE(sqrt) ONUS_OF_ONE(cbrt) ONUS_OF_ONE(fabs) ONUS_OF_ONE(floor) ONUS_OF_ONE(ceil)
ONUS_OF_ONE(trunc) ONUS_OF_ONE(round) ONUS_OF_ONE(rint)
ONUS_OF_TWO(pow) ONUS_OF_TWO(atan2) ONUS_OF_TWO(fmod) ONUS_OF_TWO(hypot) ONUS_OF_TWO(fmin) ONUS_OF_TWO(fmax) ONUS_OF_TWO(copysign)
double ldexp(double, int), frexp(double, int *), modf(double, double *), fma(double, double, double);
long lround(double), lrint(double);
