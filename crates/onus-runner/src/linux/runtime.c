/* Runs both sides of a scenario on each input, and compares their transcripts. It is loaded into the harness. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "processor.h"
#define ONUS_SHARED EXPORTED THEIRS
#include "api.h"
#include "output.h"

typedef uint64_t word;

enum { PAGE = 4096, ARENAS = 96, ARENA_BYTES = 16 << 20, TRANSCRIPT_BYTES = 64 << 20, LOG_BYTES = 4 << 20 };
enum { NOTES = 1024, SITES = 4096, BLOCKS = 4096, SLOTS = 64, STATES = 8, BORROWED = 4096 };
/* `LEFT_EARLY` in driver.rs. */
enum { LEFT_EARLY = 123 };
enum operation { SWEEP, LIST, PREDICTION_ALONE, TARGET_ALONE };
enum phase { PREPARING, CALLING, OBSERVING };
enum option { STEER = 1, WATCH_ENTRY = 2, RESULT_IS_DESCRIBED = 4, CAPTURES_OUTPUT = 8, COMPARES_GLOBALS = 16,
              /* Builds for two platforms run in a process each. One records its transcripts, and the other is held against them. */
              RECORDS = 32, FOLLOWS_RECORDING = 64, WIDENS_NUMBERS = 128 };

/* A place in the driver or in the model that is to hold an address in the target, or on the prediction's side in the other build. */
struct borrowed {
    word is_models, slot, addresses[2];
};

struct slot {
    word has_items, size, is_real, alternating, first, step, count, shortest, choices, has_alphabet;
    unsigned char alphabet[256];
};

/* `Shared` in driver/shared.rs has the same layout. */
struct shared {
    volatile word is_target, phase, prediction_entered_target, cannot_trace;
    word options, ulps, image_start, image_end, other_function, slot_count, block_count, state_count;
    word novel_count, compared_count, transcript_bytes, input_words;
    word borrowed_count, inputs_at, recording_at, recording_room, recorded_words;
    word states[STATES][2], novel[NOTES], compared[NOTES][2], features[SITES][4], blocks[BLOCKS];
    unsigned char reached[BLOCKS];
    struct slot slots[SLOTS];
    char other_path[PAGE];
    struct borrowed borrowed[BORROWED];
    word rest[];
};

struct item {
    uint32_t label, kind;
    word length;
    unsigned char bytes[];
};

extern void *const onus_model_entry __attribute__((weak));
/* The inner loop of a sweep, where the claim takes numbers and only its result is compared. */
THEIR_CONVENTION word onus_plain_loop(void *target, THEIR_CONVENTION void (*enter)(int), word at, word end, volatile word *current, const word *ranks)
    __attribute__((weak));

static struct shared *shared;
static void (*enter_target)(int);
/* Of the prediction's build, and of the target. */
static word bases[2];
static void *functions[2];
static const word *next_word;
static struct arena {
    unsigned char *end;
    size_t bytes;
    int label, kind;
} arenas[ARENAS];
static size_t arenas_used, logged, written[2];
static unsigned char *transcripts[2], *saved_states[STATES];
static uint32_t displaced[BLOCKS];
static char *calls, *output;
static int is_novel, is_steering, is_alone, has_finished;

#include "words.h"

static void *reserve(size_t bytes)
{
    char *pages = mmap(NULL, bytes + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + bytes, PAGE, PROT_NONE) != 0)
        abort();
    return pages;
}

/* Both sides get the same addresses in turn, so that pointers into their buffers compare. */
static unsigned char *place(int label, enum onus_kind kind, size_t bytes)
{
    if (arenas_used == ARENAS || bytes > ARENA_BYTES)
        abort();
    struct arena *arena = &arenas[arenas_used++];
    if (!arena->end)
        arena->end = (unsigned char *)reserve(ARENA_BYTES) + ARENA_BYTES;
    *arena = (struct arena){arena->end, bytes, label, (int)kind};
    return arena->end - bytes;
}

THEIRS void *onus_allocate(int label, enum onus_kind kind, size_t bytes)
{
    return memset(place(label, kind, bytes), 0, bytes);
}

THEIRS uint64_t onus_number(void)
{
    return *next_word++;
}

THEIRS void *onus_items(int label, enum onus_kind kind, size_t size, size_t terminator, size_t *count)
{
    size_t bytes = *next_word++;
    unsigned char *start = memcpy(place(label, kind, bytes + terminator * size), next_word, bytes);
    memset(start + bytes, 0, terminator * size);
    next_word += (bytes + 7) / 8;
    *count = bytes / size;
    return start;
}

THEIRS void onus_enter(void)
{
    /* What the setup printed is not the function's. */
    if (shared->options & CAPTURES_OUTPUT)
        take_output(output);
    shared->phase = CALLING;
    errno = 0;
    if (shared->is_target)
        enter_target(1);
}

THEIRS void onus_leave(void)
{
    if (shared->is_target)
        enter_target(0);
    shared->phase = OBSERVING;
}

THEIRS void onus_finish(void)
{
    has_finished = 1;
}

THEIRS int *onus_place_of_errno(void)
{
    return &errno;
}

THEIRS char *onus_end_of_log(size_t *room)
{
    *room = LOG_BYTES - logged;
    return calls + logged;
}

THEIRS void onus_extend_log(int length)
{
    /* A log that was cut could agree where the whole would not. */
    if (length < 0 || logged + (size_t)length >= LOG_BYTES) {
        shared->phase = OBSERVING;
        abort();
    }
    logged += (size_t)length;
    calls[logged++] = '\n';
}

/* With 32 bits, many a number looks like an address. There such a word is passed over only to keep it from being a
 * counterexample, and still keeps its input from agreeing. */
static int is_address(word value)
{
    return (sizeof(void *) == 8 || is_alone) && is_mapped_address(value);
}

/* onus knows an address of x86-64 by its value. Those of other processors only this process can tell. */
static void mark_addresses(unsigned char *bytes, size_t length)
{
#ifndef __x86_64__
    for (size_t at = 0; at + sizeof(void *) <= length; at += sizeof(void *))
        if (is_address(load(bytes + at, sizeof(void *))))
            memcpy(bytes + at, &(uintptr_t){0xadd4e55}, sizeof(void *));
#endif
    (void)bytes, (void)length;
}

static void append(int label, enum onus_kind kind, const void *bytes, size_t length)
{
    size_t *used = &written[shared->is_target];
    if (length > TRANSCRIPT_BYTES || *used + sizeof(struct item) + length + 8 > TRANSCRIPT_BYTES)
        abort();
    struct item *item = (struct item *)(transcripts[shared->is_target] + *used);
    *item = (struct item){(uint32_t)label, kind, length};
    memcpy(item->bytes, bytes, length);
    if (is_alone && kind == ONUS_STRUCT)
        mark_addresses(item->bytes, length);
    *used += sizeof *item + (length + 7) / 8 * 8;
}

/* An address differs from run to run, so what is kept is where it points. */
static void append_pointer(int label, int is_string, const unsigned char *pointer)
{
    word address = (word)pointer, in_image = address - bases[1];
    /* Null, or a small number in a pointer's clothes; else the buffer's label and the offset; else the target. */
    word where[2] = {0, (word)(intptr_t)pointer};
    int is_placed = (uintptr_t)address + PAGE < 2 * PAGE;
    for (size_t i = 0; i < arenas_used && !is_placed; i++) {
        where[0] = 2 + (word)arenas[i].label + ((word)i << 32);
        where[1] = address - ((word)arenas[i].end - arenas[i].bytes);
        is_placed = where[1] <= arenas[i].bytes;
    }
    if (is_placed)
        append(label, ONUS_PLACE, where, sizeof where);
    else if (is_string)
        append(label, ONUS_TEXT, pointer, strlen((const char *)pointer));
    else if (label == ONUS_RESULT && (shared->options & RESULT_IS_DESCRIBED))
        append(label, ONUS_TEXT, "a pointer", 9);
    else if (!shared->other_function && !(shared->options & WIDENS_NUMBERS) && in_image >= shared->image_start && in_image < shared->image_end)
        append(label, ONUS_PLACE, (word[]){1, in_image - shared->image_start}, sizeof where);
    else
        append(label, ONUS_OPAQUE, "", 0);
}

/* Two platforms may give one type two widths, so between them a number counts by its value. */
static void append_widened(int label, enum onus_kind kind, const void *bytes, size_t length)
{
    size_t unused = 64 - 8 * length;
    word value = kind == ONUS_SIGNED ? (word)((int64_t)(load(bytes, length) << unused) >> unused) : load(bytes, length);
    append(label, value >> 63 ? kind : ONUS_SIGNED, &value, sizeof value);
}

THEIRS void onus_emit(int label, enum onus_kind kind, const void *bytes, size_t length)
{
    if (kind == ONUS_POINTER || kind == ONUS_STRING)
        append_pointer(label, kind == ONUS_STRING, *(const unsigned char *const *)bytes);
    else if (kind <= ONUS_UNSIGNED && (shared->options & WIDENS_NUMBERS))
        append_widened(label, kind, bytes, length);
    else if (kind == ONUS_STRUCT && label == ONUS_RESULT && (shared->options & WIDENS_NUMBERS) && (shared->options & RESULT_IS_DESCRIBED))
        append(label, ONUS_TEXT, "a struct", 8);
    else
        append(label, kind, bytes, length);
}

THEIRS void onus_emit_buffers(void)
{
    for (size_t i = 0; i < arenas_used; i++)
        append(arenas[i].label, arenas[i].kind, arenas[i].end - arenas[i].bytes, arenas[i].bytes);
}

THEIRS void onus_emit_calls(void)
{
    append(ONUS_CALLS, ONUS_TEXT, calls, logged);
}

/* Names the globals that are not as they were loaded. An address differs between the sides, unless it is into the target. */
static void emit_globals(void)
{
    size_t length = 0;
    for (word i = 0; i < shared->state_count; i++) {
        const unsigned char *now = (const unsigned char *)(bases[1] + shared->states[i][0]);
        for (word at = 0, size = shared->states[i][1]; at < size; at += sizeof(void *)) {
            size_t bytes = size - at < sizeof(void *) ? size - at : sizeof(void *);
            word value = load(now + at, bytes), place = shared->states[i][0] + at - shared->image_start;
            if (value == load(saved_states[i] + at, bytes))
                continue;
            if (length + 64 > OUTPUT_BYTES)
                abort();
            int is_inside = value - bases[1] - shared->image_start < shared->image_end - shared->image_start;
            const char *format = is_inside ? "[%#llx] = &%#llx; " : is_address(value) ? "[%#llx] = an address; " : "[%#llx] = %#llx; ";
            length += (size_t)sprintf(output + length, format, (unsigned long long)place,
                                      (unsigned long long)(is_inside ? value - bases[1] - shared->image_start : value));
        }
    }
    append(ONUS_GLOBALS, ONUS_TEXT, output, length);
}

THEIRS void onus_emit_effects(void)
{
    if (shared->options & CAPTURES_OUTPUT) {
        size_t length = take_output(output);
        /* Output that was cut could agree where the whole would not. */
        if (length > OUTPUT_BYTES)
            abort();
        append(ONUS_OUTPUT, ONUS_TEXT, output, length);
    }
    if (shared->options & COMPARES_GLOBALS)
        emit_globals();
}

/* `Item::agrees_with` in transcript.rs decides; this only finds the suspects, and must find all that it would. */
static int items_agree(const struct item *a, const struct item *b)
{
    if (a->label != b->label || a->kind != b->kind || a->length != b->length || a->kind == ONUS_OPAQUE)
        return 0;
    if (memcmp(a->bytes, b->bytes, a->length) == 0)
        return 1;
    size_t size = a->kind == ONUS_FLOAT ? 4 : 8;
    for (size_t at = 0; at < a->length; at += size) {
        size_t length = a->length - at < size ? a->length - at : size;
        word x = load(a->bytes + at, length), y = load(b->bytes + at, length);
        int is_real = a->kind == ONUS_FLOAT || a->kind == ONUS_DOUBLE;
        if (x != y && !(is_real ? reals_agree(x, y, size) : a->kind == ONUS_STRUCT && is_address(x) && is_address(y)))
            return 0;
    }
    return 1;
}

/* Each slot holds its addend at first, and keeps it when it is bound anew. */
static void bind_borrowed(int side)
{
    static uintptr_t starts[2], bound[BORROWED];
    Dl_info found;
    if (!starts[0] && dladdr((void *)onus_side, &found))
        starts[0] = (uintptr_t)found.dli_fbase;
    if (!starts[1] && &onus_model_entry && dladdr(&onus_model_entry, &found))
        starts[1] = (uintptr_t)found.dli_fbase;
    for (word i = 0; i < shared->borrowed_count; i++) {
        const struct borrowed *borrowed = &shared->borrowed[i];
        uintptr_t address = bases[side] + borrowed->addresses[side];
        *(uintptr_t *)(starts[borrowed->is_models] + borrowed->slot) += address - bound[i];
        bound[i] = address;
    }
}

static void run_side(int side, const word *input)
{
    shared->is_target = (word)side;
    shared->phase = PREPARING;
    for (word i = 0; i < shared->state_count; i++)
        memcpy((void *)(bases[1] + shared->states[i][0]), saved_states[i], shared->states[i][1]);
    if (shared->other_function)
        bind_borrowed(side);
    next_word = input;
    arenas_used = logged = written[side] = 0;
    has_finished = 0;
    onus_side(side, functions[side]);
    /* Two sides that both skipped the call would agree. */
    if (!has_finished) {
        shared->phase = OBSERVING;
        _exit(LEFT_EARLY);
    }
}

/* Each transcript follows its length. Returns 0 if there is no room for this one. */
static int record(const word *input)
{
    word *next = shared->rest + shared->recording_at + shared->recorded_words;
    run_side(1, input);
    if (shared->recorded_words + 1 + written[1] / 8 > shared->recording_room)
        return 0;
    *next = written[1];
    memcpy(next + 1, transcripts[1], written[1]);
    shared->recorded_words += 1 + written[1] / 8;
    return 1;
}

static void take_recorded(void)
{
    word *next = shared->rest + shared->recording_at + shared->recorded_words;
    written[0] = *next;
    transcripts[0] = (unsigned char *)(next + 1);
    shared->recorded_words += 1 + written[0] / 8;
}

static int sides_agree(const word *input)
{
    if (shared->options & FOLLOWS_RECORDING)
        take_recorded();
    else
        run_side(0, input);
    run_side(1, input);
    for (size_t at = 0; written[0] == written[1] && at < written[0];) {
        const struct item *a = (const struct item *)(transcripts[0] + at);
        if (!items_agree(a, (const struct item *)(transcripts[1] + at)))
            return 0;
        at += sizeof *a + (a->length + 7) / 8 * 8;
    }
    return written[0] == written[1];
}

/* A comparison in the model is new if its operands were never this far apart, to a power of two. */
static inline void compared(const void *site, word a, word b, int64_t distance)
{
    if (!is_steering)
        return;
    word *features = shared->features[((word)site - (word)functions[0]) * 0x9e3779b97f4a7c15 >> 52];
    word magnitude = distance < 0 ? -(word)distance : (word)distance;
    unsigned feature = distance ? 2 * (64 - (unsigned)__builtin_clzll(magnitude)) + (distance < 0) : 0;
    if (features[feature / 64] >> feature % 64 & 1)
        return;
    features[feature / 64] |= (word)1 << feature % 64;
    is_novel = 1;
    word *pair = shared->compared[shared->compared_count++ % NOTES];
    pair[0] = a;
    pair[1] = b;
}

#include "comparisons.h"

/* Clang traces comparisons only together with something else. */
EXPORTED THEIRS void __sanitizer_cov_trace_pc(void) {}

/* A block's breakpoint goes once it is hit, so what is reached costs nothing more. */
static void reached_block(int number, siginfo_t *info, void *context)
{
    (void)info;
    uintptr_t place = BREAKPOINT_OF((ucontext_t *)context);
    word block = 0;
    while (block < shared->block_count && bases[1] + shared->blocks[block] != place)
        block++;
    if (block == shared->block_count || displaced[block] == BREAKPOINT(place)) {
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    write_code(place, displaced[block]);
    RESUME_AT((ucontext_t *)context, place);
    int is_prediction = !shared->is_target && shared->phase == CALLING;
    if (is_prediction && place == (uintptr_t)functions[1] && (shared->options & WATCH_ENTRY))
        shared->prediction_entered_target = 1;
    is_novel |= !shared->reached[block];
    shared->reached[block] = 1;
}

static void set_breakpoints(void)
{
    struct sigaction trap = {.sa_sigaction = reached_block, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGTRAP, &trap, NULL);
    for (word i = 0, writable = 0; i < shared->block_count; i++) {
        uintptr_t block = bases[1] + shared->blocks[i];
        if (shared->reached[i] && block != (uintptr_t)functions[1])
            continue;
        if (block / PAGE != writable && !make_writable(block)) {
            shared->cannot_trace = 1;
            return;
        }
        writable = block / PAGE;
        displaced[i] = read_code(block);
        write_code(block, BREAKPOINT(block));
    }
}

/* As `Axis::key_at` and `Numbers::bits` have it. */
static word bits_at(const struct slot *slot, word rank)
{
    if (slot->has_alphabet)
        return slot->alphabet[rank];
    word half = (rank + 1) / 2;
    word key = rank >= slot->alternating ? slot->first + slot->step * (rank - slot->alternating)
               : (rank + slot->is_real) % 2 ? half : -half;
    return slot->is_real && (int64_t)key < 0 ? ~key | (word)1 << (8 * slot->size - 1) : key;
}

/* The last slot counts fastest. A count of 0 stands for 2^64 or more. */
static void ranks_at(word position, word *ranks)
{
    for (word i = shared->slot_count; i-- > 0;) {
        word count = i ? shared->slots[i].count : 0;
        ranks[i] = count ? position % count : position;
        position = count ? position / count : 0;
    }
}

/* `Space::input_at` has the same order: items go from short to long. */
static void decode(word position, word *input)
{
    word ranks[SLOTS];
    ranks_at(position, ranks);
    for (word i = 0; i < shared->slot_count; i++) {
        const struct slot *slot = &shared->slots[i];
        if (!slot->has_items) {
            *input++ = bits_at(slot, ranks[i]);
            continue;
        }
        word length = 0, of_length = 1;
        for (; length < slot->shortest || ranks[i] >= of_length; length++, of_length *= slot->choices)
            ranks[i] -= length < slot->shortest ? 0 : of_length;
        *input++ = length * slot->size;
        for (word at = length; at-- > 0; ranks[i] /= slot->choices) {
            word bits = bits_at(slot, ranks[i] % slot->choices);
            memcpy((char *)input + at * slot->size, &bits, slot->size);
        }
        input += (length * slot->size + 7) / 8;
    }
}

static void prepare(void *target, word base)
{
    bases[0] = bases[1] = base;
    functions[0] = &onus_model_entry ? onus_model_entry : NULL;
    functions[1] = target;
    if (shared->other_function) {
        struct link_map *map = NULL;
        void *other = dlopen(shared->other_path, RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
        if (!other || dlinfo(other, RTLD_DI_LINKMAP, &map) != 0)
            _exit(125);
        bases[0] = map->l_addr;
        functions[0] = (void *)(bases[0] + shared->other_function);
    }
    bind_borrowed(1);
    for (word i = 0; i < shared->state_count; i++) {
        size_t bytes = shared->states[i][1];
        saved_states[i] = memcpy(reserve((bytes / PAGE + 1) * PAGE), (void *)(base + shared->states[i][0]), bytes);
    }
    transcripts[0] = reserve(TRANSCRIPT_BYTES);
    transcripts[1] = reserve(TRANSCRIPT_BYTES);
    calls = reserve(LOG_BYTES);
    output = reserve(OUTPUT_BYTES);
    if (shared->options & CAPTURES_OUTPUT)
        capture_output();
    is_steering = (shared->options & STEER) != 0;
}

static THEIRS void enter_from_loop(int entering)
{
    enter_target(entering);
}

/* Returns the position of the first disagreement, or `end`. */
EXPORTED word onus_run(void *target, void (*enter)(int), word operation, word at, word end, volatile word *current,
                       struct shared *data, word base)
{
    shared = data;
    enter_target = enter;
    enter_target(0);
    prepare(target, base);
    if (operation == SWEEP && onus_plain_loop) {
        word ranks[SLOTS];
        ranks_at(at, ranks);
        return onus_plain_loop(target, enter_from_loop, at, end, current, ranks);
    }
    set_breakpoints();
    if (operation == PREDICTION_ALONE || operation == TARGET_ALONE) {
        int side = operation == TARGET_ALONE;
        is_alone = 1;
        transcripts[side] = (unsigned char *)(shared->rest + shared->input_words);
        run_side(side, shared->rest);
        shared->transcript_bytes = written[side];
        return end;
    }
    word *inputs = shared->rest + shared->inputs_at;
    for (const word *input = inputs; at < end; at++) {
        *current = at;
        is_novel = 0;
        if (operation == SWEEP)
            decode(at, inputs);
        if (shared->options & RECORDS ? !record(input) : !sides_agree(input))
            return at;
        if (is_novel)
            shared->novel[shared->novel_count++ % NOTES] = (word)(input - inputs);
        input = operation == SWEEP ? input : next_word;
    }
    return end;
}
