/* Stand-ins. A call of one traps, is noted with its arguments, and gets an answer that is part of the input. */

/* The arguments behind which the caller's variables are compared. With 32 bits, most of them are on the stack. */
enum { POINTEES = 8 };

static size_t pointee_argument(size_t at)
{
    return at < INTEGER_REGISTERS ? at : FIRST_ON_STACK + at - INTEGER_REGISTERS;
}

struct call {
    word address, answer, values[CALL_WORDS];
    const struct callee *callee;
    /* As bits: the arguments that it is known to get. */
    word certain;
    /* On the model's side: how many bytes of each argument it passes, and which bytes behind it the callee may read. */
    byte sizes[CALL_WORDS], has_sizes, seen[POINTEES][sizeof(cell) * POINTEE_CELLS];
    cell pointees[POINTEES][POINTEE_CELLS];
};

static struct run {
    word end, result, second_result, float_result, error_number;
    size_t call_count, change_count, output_length;
    struct call calls[CALLS];
    struct change *changes;
    char *output;
} runs[2];

static word allocations;

static word made_up(word address, word usual)
{
    apply_overrides(address, &usual, sizeof usual);
    return usual;
}

static word answer(size_t call, int allocates)
{
    word random = mix(seed ^ ANSWER(call)), usual = 0;
    if (allocates)
        usual = OBJECT(FIRST_ALLOCATED + call);
    else if (seed && random % 8 >= 3)
        usual = random % 8 >= 6 ? some_pointer(random >> 8) : random % 8 == 5 ? 1 : some_number(random >> 8);
    if (!allocates && random >> 60 < 10 && usual >> 40)
        usual = (uint32_t)usual;
    word value = (cell)made_up(ANSWER(call), usual);
    if (shared->side == PREDICTION)
        note_read(ANSWER(call), sizeof(cell), value);
    return value;
}

/* Two builds may ask for memory in calls that differ, so these are not compared. Each request gets an object of its own. */
static THEIRS void *made_up_malloc(size_t bytes)
{
    if (allocations == CALLS)
        end_run(GAVE_UP);
    (void)bytes;
    return (void *)(OBJECT(FIRST_ALLOCATED + allocations++) + OBJECT_BYTES / 4);
}

static THEIRS void *made_up_calloc(size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : memset(made_up_malloc(bytes), 0, bytes);
}

static THEIRS void *made_up_realloc(void *old, size_t bytes)
{
    return old ? old : made_up_malloc(bytes);
}

static THEIRS void made_up_free(void *pointer)
{
    /* So that freeing what the caller gave is an effect. */
    if ((word)pointer >= MEMORY_START && (word)pointer < OBJECT(FIRST_ALLOCATED))
        *(cell *)pointer = 0xf4eed;
}

static const struct callee *callee_at(word address)
{
    word known = is_in_image(TARGET, address) ? address - bases[TARGET] : address;
    for (word i = 0; i < shared->callee_count; i++)
        if (shared->callees[i].address == known)
            return &shared->callees[i];
    return NULL;
}

/* A callee reads a caller's variables through a pointer, so what the model has put there by now is an argument too. */
static void note_pointee(struct call *call, size_t at)
{
    word address = call->values[pointee_argument(at)];
    memset(call->seen[at], 0, sizeof call->seen[at]);
    int is_readable = shared->side == TARGET ? STACK_TOP - address - 1 < FRAMES_BYTES - PAGE : in_frame(address) & ESCAPING_BYTE;
    if (!is_readable)
        return;
    memcpy(call->pointees[at], (const void *)address, sizeof call->pointees[at]);
    for (word i = 0; i < sizeof call->seen[at]; i++) {
        if (shared->side == PREDICTION && !(in_frame(address + i) & ESCAPING_BYTE))
            break;
        byte filling = (byte)(arguments[FILLING] >> (address + i) % sizeof(cell) * 8);
        call->seen[at][i] = shared->side == TARGET || ((const byte *)address)[i] != filling;
    }
}

static struct site site_of(word return_address)
{
    for (word i = 0; i < shared->return_count; i++)
        if (bases[TARGET] + shared->returns[i].address == return_address)
            return shared->returns[i];
    return (struct site){0, 0, 0};
}

static void read_arguments(struct call *call, ucontext_t *context, const cell *stack)
{
    memset(call->values, 0, sizeof call->values);
    for (size_t i = 0; i < INTEGER_REGISTERS; i++)
        call->values[i] = (cell)INTEGER_ARGUMENT(context, i);
    for (size_t i = 0; i < 8; i++) {
#ifdef FLOAT_REGISTER
        call->values[FIRST_FLOAT + i] = load(FLOAT_REGISTER(context, i), 8);
#endif
        call->values[FIRST_ON_STACK + i] = stack[RETURN_BYTES / sizeof(cell) + HOME_WORDS + i];
    }
    for (size_t i = 0; i < CALL_WORDS; i++)
        call->sizes[i] = call->has_sizes ? (byte)(next_call[i] - '0') : 0;
#ifdef __i386__
    /* A model passes everything on the stack, so what the callee takes in registers comes off the front of that. */
    for (size_t i = 0; call->has_sizes && call->certain >> i & 3 && i < INTEGER_REGISTERS; i++) {
        call->values[i] = call->values[FIRST_ON_STACK];
        call->sizes[i] = call->sizes[FIRST_ON_STACK];
        memmove(call->values + FIRST_ON_STACK, call->values + FIRST_ON_STACK + 1, 7 * sizeof(word));
        memmove(call->sizes + FIRST_ON_STACK, call->sizes + FIRST_ON_STACK + 1, 7);
        call->sizes[CALL_WORDS - 1] = 0;
    }
#endif
    for (size_t i = 0; i < POINTEES; i++)
        note_pointee(call, i);
}

static void give_answer(ucontext_t *context, word flags, word value)
{
    if (flags & SETS_RESULT)
        FIRST_RESULT(context) = (intptr_t)value;
    if (flags & SETS_SECOND_RESULT)
        SECOND_RESULT(context) = (intptr_t)(value >> 1);
#ifdef FLOAT_REGISTER
    if (flags & SETS_FLOAT_RESULT) {
        /* Its low half is a float and the whole a double, and both are ordinary numbers. */
        double real = (double)(int16_t)value / 4;
        float narrow = (float)real;
        word bits[2] = {load((const byte *)&real, 8) >> 32 << 32 | load((const byte *)&narrow, 4), 0};
        memcpy(FLOAT_REGISTER(context, 0), bits, 2 * sizeof(cell));
    }
#endif
}

/* On 32-bit Windows, a callee that is not known may or may not take its arguments off the stack. Both sides stop at it. */
#if defined FOR_WINDOWS && defined __i386__
enum { OF_UNKNOWN_CALLEE = NEVER_RETURNS };
#else
enum { OF_UNKNOWN_CALLEE = SETS_RESULT | SETS_SECOND_RESULT | SETS_FLOAT_RESULT };
#endif

/* Returns from the call in the callee's place. It changes no register that the real one would keep, since compilers rely on that. */
static void stand_in(ucontext_t *context, word address)
{
    struct run *run = &runs[shared->side];
    const cell *stack = (const cell *)STACK_OF(context);
    const struct callee *callee = callee_at(address);
    word flags = callee ? callee->flags : OF_UNKNOWN_CALLEE;
    /* Above the return address, the function has overwritten that and returned into nothing. */
    if ((flags & IS_CRASH) || (word)stack > STACK_TOP - ABOVE_FRAME || !is_in_stack((word)stack))
        end_run(GAVE_UP);
    cell return_address = RETURN_ADDRESS(context);
    struct call *call = &run->calls[run->call_count];
    call->address = address;
    call->callee = callee;
    struct site site = site_of(return_address);
    call->certain = callee ? callee->certain : 0;
    if (!callee || (flags & IS_VARIADIC))
        call->certain |= site.passed;
#ifdef COUNTS_FLOATS
    if ((flags & HAS_FORMAT) && (byte)FIRST_RESULT(context) <= 8)
        call->certain |= (((word)1 << (byte)FIRST_RESULT(context)) - 1) << FIRST_FLOAT;
#endif
    int is_models = shared->side == PREDICTION && is_in_image(PREDICTION, return_address);
    call->has_sizes = is_models && next_call;
    read_arguments(call, context, stack);
    word value = last_answer = call->answer = answer(run->call_count++, (flags & ALLOCATES) != 0);
    /* A made-up list may never end. Both sides stop at the same call, and are compared that far. */
    if ((flags & NEVER_RETURNS) || run->call_count == CALLS)
        end_run(NEVER_RETURNED);
    /* Code that reads only `eax` shows that the callee gives no more. A wider answer is no input of this function. */
    if ((flags & SETS_RESULT) && site.result_bytes % 8 && value >> 8 * site.result_bytes)
        end_run(GAVE_UP);
    give_answer(context, flags, value);
    RESUME_AT(context, return_address);
    STACK_OF(context) += RETURN_BYTES + (callee && !(is_models && (shared->options & SHARES_IMAGE)) ? (intptr_t)callee->popped_bytes : 0);
}
