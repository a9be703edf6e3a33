/* All that the harness and its runtimes need to know of the processor that they run on. */
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* THEIRS marks a function that the target's code, or C built for the target, calls. THEIR_CONVENTION marks one of theirs. */
#if defined FOR_WINDOWS && defined __x86_64__
#define THEIR_CONVENTION __attribute__((ms_abi))
#else
#define THEIR_CONVENTION
#endif
#ifdef __i386__
/* Windows and old compilers align the stack to four bytes, and the C library here needs sixteen. */
#define THEIRS __attribute__((force_align_arg_pointer))
#else
#define THEIRS THEIR_CONVENTION
#endif

#if defined __x86_64__ || defined __i386__
#ifdef __x86_64__
#include <asm/prctl.h>
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define JUMP_WITH_STACK(entry, stack) __asm__ volatile("mov %0, %%rsp; xor %%edx, %%edx; jmp *%1" : : "D"(stack), "a"(entry) : "rdx", "memory")

static inline uintptr_t thread_pointer(void)
{
    uintptr_t pointer = 0;
    syscall(SYS_arch_prctl, ARCH_GET_FS, &pointer);
    return pointer;
}

/* `has_instruction` is bit 1 of AT_HWCAP2. */
static inline void set_thread_pointer(uintptr_t pointer, int has_instruction)
{
    if (has_instruction)
        __asm__ volatile("wrfsbase %0" : : "r"(pointer) : "memory");
    else
        syscall(SYS_arch_prctl, ARCH_SET_FS, pointer);
}
#else
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_EIP])
#define JUMP_WITH_STACK(entry, stack) __asm__ volatile("mov %0, %%esp; xor %%edx, %%edx; jmp *%1" : : "c"(stack), "a"(entry) : "edx", "memory")

/* Each C library in the process has a segment of its own, so its selector serves as the pointer. */
static inline uintptr_t thread_pointer(void)
{
    uintptr_t selector;
    __asm__ volatile("mov %%gs, %0" : "=r"(selector));
    return selector;
}

static inline void set_thread_pointer(uintptr_t selector, int has_instruction)
{
    (void)has_instruction;
    __asm__ volatile("mov %0, %%gs" : : "r"(selector) : "memory");
}
#endif

/* MXCSR without its sticky flags. */
enum { USUAL_FLOAT_MODE = 0x1f80 };
#define FLOAT_MODE() (__builtin_ia32_stmxcsr() & ~0x3fu)
#define SET_FLOAT_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#define BREAKPOINT_BYTES(place) 1
#define BREAKPOINT(place) 0xccu
#define PLACE_OF(context) ((uintptr_t)PROGRAM_COUNTER(context))
/* The trap leaves the program counter behind the breakpoint. */
#define BREAKPOINT_OF(context) (PLACE_OF(context) - 1)
#define RESUME_AT(context, place) (PROGRAM_COUNTER(context) = (greg_t)(place))
#define CODE_AT(place) ((void *)(uintptr_t)(place))
/* `ud2`, `ud1` and `ud0`, which are meant to be illegal. */
#define IS_TRAP(word, place) ((uint16_t)(word) == 0x0b0f || (uint16_t)(word) == 0xb90f || (uint16_t)(word) == 0xff0f)

#elif defined __aarch64__
#define JUMP_WITH_STACK(entry, stack) __asm__ volatile("mov sp, %0; mov x0, 0; br %1" : : "r"(stack), "r"(entry) : "x0", "memory")
enum { USUAL_FLOAT_MODE = 0 };
#define FLOAT_MODE() ((unsigned)__builtin_arm_rsr64("fpcr"))
#define SET_FLOAT_MODE(mode) __builtin_arm_wsr64("fpcr", mode)
#define BREAKPOINT_BYTES(place) 4
#define BREAKPOINT(place) 0xd4200000u
#define PLACE_OF(context) ((uintptr_t)(context)->uc_mcontext.pc)
#define BREAKPOINT_OF(context) PLACE_OF(context)
#define RESUME_AT(context, place) ((context)->uc_mcontext.pc = (place))
#define CODE_AT(place) ((void *)(uintptr_t)(place))
/* `udf`. */
#define IS_TRAP(word, place) ((word) >> 16 == 0)

static inline uintptr_t thread_pointer(void)
{
    return __builtin_arm_rsr64("tpidr_el0");
}

static inline void set_thread_pointer(uintptr_t pointer, int has_instruction)
{
    (void)has_instruction;
    __builtin_arm_wsr64("tpidr_el0", pointer);
}

#elif defined __arm__
/* An odd place is one in Thumb code. */
enum { THUMB_STATE = 1 << 5, USUAL_FLOAT_MODE = 0 };
#define JUMP_WITH_STACK(entry, stack) __asm__ volatile("mov sp, %0; mov r0, #0; bx %1" : : "r"(stack), "r"(entry) : "r0", "memory")
/* The bits of FPSCR that say how to round, and whether to flush to zero. */
#define FLOAT_MODE() (__builtin_arm_get_fpscr() & 0x03c00000u)
#define SET_FLOAT_MODE(mode) __builtin_arm_set_fpscr(mode)
#define BREAKPOINT_BYTES(place) ((place) & 1 ? 2 : 4)
#define BREAKPOINT(place) ((place) & 1 ? 0xbe00u : 0xe1200070u)
#define PLACE_OF(context) ((uintptr_t)(context)->uc_mcontext.arm_pc | ((context)->uc_mcontext.arm_cpsr & THUMB_STATE ? 1 : 0))
#define BREAKPOINT_OF(context) PLACE_OF(context)
#define RESUME_AT(context, place)                                                                                      \
    ((context)->uc_mcontext.arm_pc = (uintptr_t)(place) & ~1u,                                                         \
     (context)->uc_mcontext.arm_cpsr = ((context)->uc_mcontext.arm_cpsr & ~THUMB_STATE) | ((place) & 1 ? THUMB_STATE : 0))
#define CODE_AT(place) ((void *)((uintptr_t)(place) & ~1u))
/* `udf`. */
#define IS_TRAP(word, place) ((place) & 1 ? ((word) & 0xff00) == 0xde00 : ((word) & 0x0ff000f0) == 0x07f000f0)

static inline uintptr_t thread_pointer(void)
{
    return (uintptr_t)__builtin_arm_mrc(15, 0, 13, 0, 3);
}

static inline void set_thread_pointer(uintptr_t pointer, int has_instruction)
{
    (void)has_instruction;
    syscall(__ARM_NR_set_tls, pointer);
}
#endif

/* As much of the instruction at a place as a breakpoint takes. */
static inline uint32_t read_code(uintptr_t place)
{
    uint32_t code = 0;
    memcpy(&code, CODE_AT(place), BREAKPOINT_BYTES(place));
    return code;
}

static inline void write_code(uintptr_t place, uint32_t code)
{
    memcpy(CODE_AT(place), &code, BREAKPOINT_BYTES(place));
    __asm__ volatile("" : : : "memory");
}

static inline int make_writable(uintptr_t place)
{
    return mprotect((void *)(place & ~(uintptr_t)4095), 4096, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

/* Keeps what is loaded next apart from all else. A wild index then faults, and does not read a neighbour that each build has
 * another of. */
static inline void leave_a_gap(void)
{
#ifdef __x86_64__
    enum { FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, MOST_FILLERS = 256 };
    const size_t gap_bytes = (size_t)1 << 36;
    char *gap = mmap(NULL, gap_bytes, PROT_NONE, FLAGS, -1, 0);
    /* A small library would go into a hole between earlier mappings. Those are full once a filler comes to lie at the gap. */
    size_t bytes = 1 << 20;
    for (int tried = 0; gap != MAP_FAILED && bytes >= 4096 && tried < MOST_FILLERS; tried++) {
        char *filler = mmap(NULL, bytes, PROT_NONE, FLAGS, -1, 0);
        if (filler + bytes == gap || filler == gap + gap_bytes) {
            munmap(filler, bytes);
            bytes /= 4;
        }
    }
#endif
}

/* Whether it is an address that the kernel or the emulator chose, and that another process need not have. */
static inline int is_mapped_address(uint64_t value)
{
#ifdef __x86_64__
    return value >> 44 >= 5 && value >> 47 == 0;
#else
    int is_plausible = sizeof(void *) == 8 ? value >> 32 && value >> 47 == 0 : value >> 16 && value >> 32 == 0;
    return is_plausible && msync((void *)(uintptr_t)(value & ~(uint64_t)4095), 1, MS_ASYNC) == 0;
#endif
}
