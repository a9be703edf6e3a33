/* Runs a function and its prediction with no set-up, on registers and memory that are made up, and compares every effect.
 * It is loaded into the harness. A crash ends one run and not the process, because made-up inputs cause many. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

#include "../processor.h"
#include "../output.h"
#include "shared.h"

static void *reserve(void *address, size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED_NOREPLACE : 0);
    void *pages = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED)
        _exit(125);
    return pages;
}

#include "../words.h"
#include "registers.h"
#include "memory.h"
#include "notes.h"
#include "model.h"
#include "calls.h"
#include "compare.h"

enum { TICK_MICROSECONDS = 4000, PREDICTION_TICKS = 3, TARGET_TICKS = 50 };

static void (*enter_target)(int);
static word functions[2];
static int is_alone, first_errno;
static volatile int is_running, ticks;
static uint32_t displaced[BLOCKS];
/* The blocks that this input reached, and that no compared run had reached before. */
static word pending[BLOCKS];
static size_t pending_count;

static jmp_buf after_run;

/* Handlers do not block signals, so leaving one by a jump needs no more than this. */
static _Noreturn void end_run(word end)
{
    if (!is_running)
        abort();
    runs[shared->side].end = end;
    _longjmp(after_run, 1);
}

/* `invoke` comes here. With 32 bits, a wide result is in both registers. */
__attribute__((used)) _Noreturn void returned(cell first, cell second, returned_float real)
{
    struct run *run = &runs[shared->side];
    run->result = sizeof(cell) == 8 ? first : (word)second << 32 | first;
    run->second_result = second;
    run->float_result = bits_of(real, shared->result_bytes);
    end_run(RETURNED);
}

static void on_trap(ucontext_t *context)
{
    word address = BREAKPOINT_OF(context);
    /* A model that calls the function under test is recursive. It must not get its answer from the binary. */
    if (shared->side == PREDICTION && address == functions[TARGET]) {
        RESUME_AT(context, functions[PREDICTION]);
        return;
    }
    for (word block = 0; block < shared->block_count; block++) {
        if (bases[TARGET] + shared->blocks[block] != address || displaced[block] == BREAKPOINT(address))
            continue;
        if (shared->side == PREDICTION)
            end_run(GAVE_UP);
        write_code(address, displaced[block]);
        RESUME_AT(context, address);
        is_novel |= !shared->reached[block];
        shared->reached[block] |= 1;
        pending[pending_count++ % BLOCKS] = block;
        return;
    }
    if (!callee_at(address))
        end_run(SIGTRAP);
    stand_in(context, address);
}

static void on_fault(ucontext_t *context, word address)
{
    int is_call = address == (word)CODE_AT(PLACE_OF(context));
    if (is_call && address >= MEMORY_START && address < IMPORT(IMPORTS)) {
        stand_in(context, PLACE_OF(context));
    } else if (is_call || !make_page(address)) {
        /* The model may hold an address of the decompiler's that onus took for a number, or overrun its own frame. */
        word image_bytes = shared->images[TARGET].end - shared->images[TARGET].start;
        int is_untranslated = shared->decompiler_base && address - shared->decompiler_base < image_bytes;
        end_run(is_untranslated || is_in_stack(address) || is_of_process(address) ? GAVE_UP : SIGSEGV);
    }
}

/* Whether an illegal instruction may be one that only this processor or emulator lacks. */
static int is_lacking(ucontext_t *context)
{
    uintptr_t place = PLACE_OF(context);
    return !IS_TRAP(load(CODE_AT(place), BREAKPOINT_BYTES(place) == 4 ? 4 : 2), place);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    /* A run gets long only after a model that counted its own steps has finished. */
    int is_patient = shared->side == TARGET && (shared->options & SHARES_IMAGE);
    if (number == SIGVTALRM) {
        if (is_running && ++ticks > (is_patient ? TARGET_TICKS : PREDICTION_TICKS))
            end_run(is_patient ? HUNG : GAVE_UP);
    } else if (!is_running && (number != SIGSEGV || !is_global((word)info->si_addr) || !make_page((word)info->si_addr))) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (is_running && number == SIGTRAP) {
        on_trap(context);
    } else if (is_running && number == SIGSEGV) {
        on_fault(context, (word)info->si_addr);
    } else if (is_running) {
        end_run(number == SIGILL && is_lacking(context) ? GAVE_UP : (word)number);
    }
}

static void set_breakpoints(void)
{
    word writable = 0;
    if (!make_writable(functions[TARGET]))
        _exit(125);
    for (word i = 0; i < shared->block_count + shared->callee_count; i++) {
        int is_block = i < shared->block_count;
        word place = is_block ? shared->blocks[i] : shared->callees[i - shared->block_count].address;
        if (!is_in_image(TARGET, bases[TARGET] + place) || (is_block && shared->reached[i] == 3))
            continue;
        word address = bases[TARGET] + place;
        if (address / PAGE != writable && !make_writable(address))
            _exit(125);
        writable = address / PAGE;
        if (is_block)
            displaced[i] = read_code(address);
        write_code(address, BREAKPOINT(address));
    }
}

/* A block counts once a run that reached it was compared. Until then its breakpoint comes back. */
static void settle_blocks(int was_compared)
{
    for (size_t i = 0; i < pending_count && i < BLOCKS; i++) {
        if (was_compared)
            shared->reached[pending[i]] = 3;
        else
            write_code(bases[TARGET] + shared->blocks[pending[i]], BREAKPOINT(shared->blocks[pending[i]]));
    }
    pending_count = 0;
}

static void bind_imports(int side)
{
    const word allocators[] = {0, (word)made_up_malloc, (word)made_up_calloc, (word)made_up_realloc, (word)made_up_free};
    for (word i = 0; i < shared->images[side].import_count; i++) {
        word slot = bases[side] + shared->images[side].imports[i][0], value = shared->images[side].imports[i][1];
        make_writable(slot);
        /* What a reimplementation leaves undefined is the target's, and is given as a place in that. */
        *(cell *)slot = value <= FREE ? allocators[value] : value & IN_TARGET ? bases[TARGET] + value - IN_TARGET : value;
        if (!is_global(slot))
            mprotect((void *)(slot / PAGE * PAGE), PAGE, PROT_READ | PROT_EXEC);
    }
}

static void load_prediction(void)
{
    Dl_info own;
    struct link_map *map = NULL;
    /* The model's hooks are defined here, and it can see them only once this library is global. */
    if (!dladdr((void *)load_prediction, &own) || !dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL))
        _exit(125);
    void *handle = dlopen(shared->images[PREDICTION].path, RTLD_NOW | RTLD_DEEPBIND);
    handle = handle ? handle : dlopen(shared->images[PREDICTION].path, RTLD_LAZY | RTLD_DEEPBIND);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0)
        _exit(125);
    leave_a_gap();
    bases[PREDICTION] = map->l_addr;
    functions[PREDICTION] = map->l_addr + shared->images[PREDICTION].function;
}

static void prepare(word target, word base)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM};
    bases[TARGET] = base;
    onus_base = base + shared->images[TARGET].start;
    functions[TARGET] = target;
    load_prediction();
    dl_iterate_phdr(note_readable, NULL);
    prepare_memory();
    reserve((void *)(STACK_TOP - FRAMES_BYTES), FRAMES_BYTES + PAGE);
    reserve((void *)(FRAMES_TOP - FRAMES_BYTES), FRAMES_BYTES + PAGE);
    for (int side = 0; side < 2; side++) {
        runs[side].changes = reserve(NULL, sizeof(struct change) * CELLS * MOST_PAGES);
        runs[side].output = reserve(NULL, OUTPUT_BYTES);
        bind_imports(side);
    }
    if (shared->options & CAPTURES_OUTPUT)
        capture_output();
    stack_t alternative = {.ss_sp = reserve(NULL, 1 << 18), .ss_size = 1 << 18};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART};
    struct itimerval tick = {{0, TICK_MICROSECONDS}, {0, TICK_MICROSECONDS}};
    sigaltstack(&alternative, NULL);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        sigaction(signals[i], &action, NULL);
    setitimer(ITIMER_VIRTUAL, &tick, NULL);
    set_breakpoints();
    watch_globals(PREDICTION);
    watch_globals(TARGET);
}

static word usual_argument(size_t at, word random)
{
    double real = random & 7 ? (double)(int16_t)(random >> 8) / (1 << (random >> 32 & 7)) : (double)(int64_t)some_number(random >> 8);
    float narrow = (float)real;
    word own_object = OBJECT(1 + at % OBJECTS), number = some_number(random >> 8);
    switch (shared->kinds[at]) {
    case POINTER: return random % 32 ? own_object : 0;
    case WIDE: return random % 8 < 5 - seed % 4 ? own_object : number;
    case FLOAT: return random >> 40 & 15 ? load((const byte *)&narrow, 4) : (uint32_t)number;
    case DOUBLE: return random >> 40 & 15 ? load((const byte *)&real, 8) : number;
    case UNUSED: case UNDECLARED: return random & 1 ? own_object : number;
    /* The convention leaves the upper half of a narrower argument open. */
    default: return (uint32_t)number | (random >> 60 ? 0 : mix(random) << 32);
    }
}

/* Callers extend a byte or a short to 32 bits, and a claim may hold an argument to a range. */
static word as_passed(size_t at, word value)
{
    word upper = value >> 32 << 32, low = shared->ranges[at][0], count = shared->ranges[at][1];
    if (count)
        return value - low < count ? value : low + value % count;
    switch (shared->kinds[at]) {
    case SIGNED_BYTE: return upper | (uint32_t)(int8_t)value;
    case UNSIGNED_BYTE: return upper | (uint8_t)value;
    case SIGNED_SHORT: return upper | (uint32_t)(int16_t)value;
    case UNSIGNED_SHORT: return upper | (uint16_t)value;
    case BOOLEAN: return upper | (value & 1);
    default: return value;
    }
}

static size_t argument_bytes(size_t at)
{
    return at >= FIRST_VECTOR && at < STACK_WORD ? 8 : sizeof(cell);
}

static void make_arguments(void)
{
    for (size_t at = 0; at < ARGUMENTS; at++)
        arguments[at] = seed ? usual_argument(at, mix(seed ^ ARGUMENT(at))) : 0;
    apply_overrides(ARGUMENT(0), arguments, sizeof arguments);
    for (size_t at = 0; at < ARGUMENTS; at++) {
        arguments[at] = low_bytes(as_passed(at, arguments[at]), argument_bytes(at));
        if (shared->kinds[at] != UNUSED)
            note_read(ARGUMENT(at), argument_bytes(at), arguments[at]);
    }
    first_errno = (int)(arguments[STACK_POINTER] % 128);
    /* After the call has pushed its address, the stack's arguments stand above that. */
    arguments[STACK_POINTER] = STACK_TOP - ABOVE_FRAME + RETURN_BYTES;
}

static void run_side(enum side side)
{
    struct run *run = &runs[side];
    shared->side = side;
    run->end = RETURNED;
    run->call_count = allocations = frames_used = 0;
    fuel = side == PREDICTION && (shared->options & HAS_MODEL) ? FUEL * allowance() : 0;
    /* Among other inputs, some of its pages were there already. Alone, it must not fall short for that. */
    pages_left = is_alone ? MOST_PAGES : NEW_PAGES * allowance();
    next_call = NULL;
    fill_stack(STACK_TOP - ABOVE_FRAME, shared->frame_bytes);
    uint32_t armed = read_code(functions[TARGET]);
    int is_guarded = side == PREDICTION && (shared->options & GUARDS_ENTRY);
    if (is_guarded)
        write_code(functions[TARGET], BREAKPOINT(functions[TARGET]));
    errno = first_errno;
    ticks = 0;
    is_running = 1;
    enter_target(side == TARGET);
    if (!_setjmp(after_run))
        invoke(arguments, functions[side]);
    reset_processor();
    enter_target(0);
    is_running = 0;
    fuel = 0;
    if (is_guarded)
        write_code(functions[TARGET], armed);
    run->error_number = (word)errno;
    run->output_length = shared->options & CAPTURES_OUTPUT ? take_output(run->output) : 0;
    run->change_count = take_changes(run->changes);
}

static enum agreement run_both(void)
{
    begin_notes();
    is_in_doubt = 0;
    make_arguments();
    onus_has_result = !(shared->options & SHARES_IMAGE);
    run_side(PREDICTION);
    if (runs[PREDICTION].end == GAVE_UP)
        return UNCOMPARED;
    run_side(TARGET);
    return compare_runs(onus_has_result && shared->result_bytes);
}

static void note_word(word address, word bytes, word value)
{
    if (value && shared->note_words + 2 <= NOTE_WORDS) {
        shared->rest[shared->input_words + shared->note_words++] = address | bytes << 48;
        shared->rest[shared->input_words + shared->note_words++] = value;
    }
}

/* Writes out all that the seed gave the last input, so that onus can shrink it to the words that matter. */
static void spell_out(void)
{
    for (size_t at = 0; at < ARGUMENTS; at++)
        note_word(ARGUMENT(at), argument_bytes(at), at == STACK_POINTER ? (word)first_errno : arguments[at]);
    for (int side = 0; side < 2; side++)
        for (size_t i = side ? runs[PREDICTION].call_count : 0; i < runs[side].call_count; i++)
            note_word(ANSWER(i), sizeof(cell), runs[side].calls[i].answer);
    for (size_t i = 0; i < page_count; i++)
        for (size_t at = 0; at < CELLS; at++)
            if (!pages[i].loaded || pages[i].loaded[at] != pages[i].pristine[at])
                note_word(as_in_input((word)&pages[i].address[at]), sizeof(cell), pages[i].pristine[at]);
}

/* Returns the position of the first disagreement, or `end`. */
EXPORTED word onus_run(void *target, void (*enter)(int), word operation, word at, word end, volatile word *current,
                       struct shared *data, word base)
{
    shared = data;
    enter_target = enter;
    enter_target(0);
    is_steering = (shared->options & STEER) != 0;
    is_alone = operation == EXPLAIN;
    prepare((word)target, base);
    enum agreement agreement = AGREE;
    for (const word *input = shared->rest; at < end && agreement != DIFFER; at += agreement != DIFFER) {
        word start = (word)(input - shared->rest);
        *current = at;
        input = begin_input(input);
        agreement = run_both();
        settle_blocks(agreement != UNCOMPARED);
        settle_comparisons(runs[PREDICTION].end != GAVE_UP, agreement != UNCOMPARED);
        shared->uncompared += agreement == UNCOMPARED;
        if (operation == EXPLAIN || (is_steering && is_novel))
            write_notes(start);
    }
    if (operation == EXPLAIN)
        spell_out();
    /* The harness goes on in this process, and the loader reads the target's tables. */
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    return at;
}
