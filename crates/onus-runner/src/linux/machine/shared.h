/* What onus tells the runtime of a function that runs on made-up inputs, and what it hears back. */

typedef uint64_t word;
typedef unsigned char byte;
/* As wide as the target's pointers. */
typedef uintptr_t cell;

enum { PAGE = 4096, BLOCKS = 4096, CALLEES = 5120, IMPORTS = 4096, STATES = 8, SITES = 4096, RETURNS = 1024 };
enum { READS = 256, COMPARISONS = 64, NOTE_WORDS = 1 << 18, CALLS = 48, POINTEE_CELLS = 256 / sizeof(cell) };
/* A call's values are eight integers, eight floats, and the first words of the stack. */
enum { FIRST_FLOAT = 8, FIRST_ON_STACK = 16, CALL_WORDS = 24 };
enum operation { LIST, EXPLAIN };
enum option { STEER = 1, HAS_MODEL = 2, CAPTURES_OUTPUT = 4, SHARES_IMAGE = 8, RESULT_IS_TEXT = 16, GUARDS_ENTRY = 32 };
enum side { PREDICTION, TARGET };

/* An input is a seed, and words that stand in place of what the seed would give. `made_up.rs` has the same addresses. */
#if UINTPTR_MAX > 0xffffffff
#define OBJECT(number) ((word)(number) << 32)
#define IMPORT(number) (((word)1 << 41) + 16 * (word)(number))
#define STACK_TOP ((word)1 << 42)
#define STACKS_APART ((word)1 << 36)
#else
#define OBJECT(number) (0x20350000 + ((word)(number) << 21))
#define IMPORT(number) (0x2c000000 + 16 * (word)(number))
#define STACK_TOP ((word)0x2d000000)
#define STACKS_APART ((word)0x900000)
#endif
#define OBJECT_BYTES (OBJECT(1) - OBJECT(0))
#define MEMORY_START (OBJECT(1) - OBJECT_BYTES / 16)
#ifdef __x86_64__
#define MEMORY_END OBJECT(256)
#else
/* qemu loads AArch64 code just above this. */
#define MEMORY_END OBJECT(84)
#endif
#define FRAMES_TOP (STACK_TOP + STACKS_APART)
#define ARGUMENT(number) (((word)1 << 44) + 8 * (word)(number))
#define ANSWER(call) (((word)2 << 44) + 8 * (word)(call))
#define GLOBAL(rva) (((word)3 << 44) + (rva))
/* The value of a variable that the model never set. */
#define UNSET 0xdeaddeaddeaddeadull

/* The arguments are the 16 general registers, both halves of 16 vector registers, the stack's words, and its filling. */
enum { STACK_POINTER = 4, FIRST_VECTOR = 16, STACK_WORD = 48, FILLING = 64, ARGUMENTS };
enum kind { UNUSED, UNDECLARED, POINTER, WIDE, NARROW, SIGNED_BYTE, UNSIGNED_BYTE, SIGNED_SHORT, UNSIGNED_SHORT, BOOLEAN, FLOAT, DOUBLE };
enum callee_flag { NEVER_RETURNS = 1, SETS_RESULT = 2, SETS_SECOND_RESULT = 4, SETS_FLOAT_RESULT = 8, IS_VARIADIC = 16, ALLOCATES = 32, IS_CRASH = 64, HAS_FORMAT = 128 };
/* What a slot of an import is given: one of these allocators, a stand-in, or a place in the target with this added. */
#define IN_TARGET ((word)1 << 62)
enum allocator { NO_ALLOCATOR, MALLOC, CALLOC, REALLOC, FREE };

/* A stand-in. Of each argument register: how many bytes it may read, and whether it reads them for certain. */
struct callee {
    word address, flags, certain, stack_words, popped_bytes;
    byte widths[16];
};

/* A call: where it returns to, how many bytes of the result are read there, and which arguments are set just for it. */
struct site {
    word address, result_bytes, passed;
};

struct image {
    word start, end, function, state_count, states[STATES][2], import_count, imports[IMPORTS][2];
    char path[PAGE];
};

enum what { NOTHING, END, RESULT, FLOAT_RESULT, MEMORY, CALLEE, CALL_ARGUMENT, LOST_ARGUMENT, POINTEE, OUTPUT, ERROR_NUMBER, TEXT_RESULT };
/* A value that is an address is given as an offset from one of these. */
enum origin { NUMBER, IN_IMAGE, IN_STACK, IN_LIBRARY };

/* `Shared` in machine/shared.rs has the same layout. */
struct shared {
    volatile word side;
    word options, entry_end, decompiler_base, frame_bytes, result_bytes, result_is_float, ulps;
    byte kinds[72];
    word ranges[ARGUMENTS][2];
    /* Numbers from the function's own code, which it is likely to compare with. */
    word constants[64];
    word callee_count, block_count, return_count, input_words;
    /* Results from here on. */
    word uncompared, doubted, has_had_effect, note_words;
    struct {
        word what, call, index, callee, callee_origin, values[2], origins[2];
    } difference;
    word features[SITES];
    /* 1 where a block was reached, and 3 where that was in a run that was compared. */
    byte reached[BLOCKS];
    word blocks[BLOCKS];
    struct site returns[RETURNS];
    struct callee callees[CALLEES];
    struct image images[2];
    word rest[];
};

static struct shared *shared;
static word bases[2];

static int is_in_image(int side, word address)
{
    return address - bases[side] >= shared->images[side].start && address - bases[side] < shared->images[side].end;
}

static int is_in_stack(word address)
{
    return address - (STACK_TOP - STACKS_APART) < 2 * STACKS_APART + (1 << 16);
}

/* Whether it is where the kernel or qemu puts things, so that it may differ from one process to the next. */
static int is_of_process(word value)
{
#if defined __x86_64__
    return is_mapped_address(value);
#elif defined __aarch64__
    return (value >= MEMORY_END && value < OBJECT(96)) || (value >> 44 >= 4 && value >> 47 == 0);
#elif defined __i386__
    return value >= 0xf0000000 && value < 0xff000000;
#else
    return value >= 0x38000000 && value < 0x42000000;
#endif
}

/* How a run ended, if not by a signal, whose number is below these. */
enum end { RETURNED = 0, NEVER_RETURNED = 100, HUNG, GAVE_UP };
static _Noreturn void end_run(word end);
