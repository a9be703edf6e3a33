/* Stands in for the C runtime of Windows, macOS and Android, with the target's widths and conventions. Each shim does the real
 * work, mostly through the C library here. There is one thread, and there are no files. */
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <math.h>
#include <printf.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <wchar.h>

#include "../processor.h"

/* The harness counts a shim once while the target starts, and once more in the run. */
extern int onus_stage;
void onus_note_shim(const char *name);
_Noreturn void onus_lack(const char *format, const char *what);

#if defined FOR_WINDOWS || defined FOR_APPLE
#define SYMBOL(name) "onus_shim_" name
#else
/* Android's libraries ask for this version of each name, which the C library here does not have. */
#define SYMBOL(name) name "@LIBC"
#endif

#define SHIM_WITH(convention, result, name, parameters, ...)                                                           \
    EXPORTED convention result shim_##name parameters __asm__(SYMBOL(#name));                                          \
    convention result shim_##name parameters                                                                           \
    {                                                                                                                  \
        static int reached_in;                                                                                         \
        if (reached_in != onus_stage)                                                                                  \
            reached_in = onus_stage, onus_note_shim(#name);                                                            \
        __VA_ARGS__;                                                                                                   \
    }
#define SHIM(result, name, parameters, ...) SHIM_WITH(THEIRS, result, name, parameters, __VA_ARGS__)
#define VARIABLE(type, name) EXPORTED __typeof__(type) shim_##name __asm__(SYMBOL(#name))

/* For a function of up to five integers and pointers. It does no harm to pass on more than the caller gave. */
#define SAME_AS(name, ours)                                                                                            \
    SHIM(uint64_t, name, (uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e),                            \
         uint64_t (*volatile function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) = (void *)ours;          \
         return function(a, b, c, d, e))
#define SAME(name) SAME_AS(name, name)

#include "standard.h"
#include "printing.h"
#if defined FOR_WINDOWS
#include "images.h"
#include "windows_runtime.h"
#include "windows_system.h"
#include "windows_text.h"
#elif defined FOR_APPLE
#include "images.h"
#include "posix.h"
#include "apple.h"
#else
#include "posix.h"
SHIM(int *, __errno, (void), return &errno)
#endif
