/* Stand-ins. A call of one traps, is noted with its arguments, and gets an answer that is part of the input. */

struct call {
    word address, answer, values[CALL_WORDS];
    const struct callee *callee;
    /* As bits: the arguments that it is known to get. */
    word certain;
    /* On the model's side: how many bytes of each argument it passes, and which bytes behind it the callee may read. */
    byte sizes[CALL_WORDS], has_sizes, seen[6][8 * POINTEE_WORDS];
    word pointees[6][POINTEE_WORDS];
};

static struct run {
    word end, rax, rdx, xmm0, error_number;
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
    word value = made_up(ANSWER(call), usual);
    if (shared->side == PREDICTION)
        note_read(ANSWER(call), 8, value);
    return value;
}

/* Two builds may ask for memory in calls that differ, so these are not compared. Each request gets an object of its own. */
static void *made_up_malloc(size_t bytes)
{
    if (allocations == CALLS)
        end_run(GAVE_UP);
    (void)bytes;
    return (void *)OBJECT(FIRST_ALLOCATED + CALLS + allocations++);
}

static void *made_up_calloc(size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : memset(made_up_malloc(bytes), 0, bytes);
}

static void *made_up_realloc(void *old, size_t bytes)
{
    return old ? old : made_up_malloc(bytes);
}

static void made_up_free(void *pointer)
{
    /* So that freeing what the caller gave is an effect. */
    if ((word)pointer >= MEMORY_START && (word)pointer < OBJECT(FIRST_ALLOCATED))
        *(word *)pointer = 0xf4eed;
}

static const struct callee *callee_at(word address)
{
    word known = is_in_image(TARGET, address) ? address - bases[TARGET] : address;
    for (word i = 0; i < shared->callee_count; i++)
        if (shared->callees[i].address == known)
            return &shared->callees[i];
    return NULL;
}

/* Puts the sizes that the model announced in the order of `values`: six integers, eight floats, and the stack. */
static void place_sizes(struct call *call, const char *sizes)
{
    size_t integers = 0, floats = 6, stack = 14;
    for (; *sizes && stack < CALL_WORDS; sizes++) {
        int is_float = *sizes == 'f' || *sizes == 'd';
        size_t at = is_float ? (floats < 14 ? floats++ : stack++) : integers < 6 ? integers++ : stack++;
        call->sizes[at] = is_float ? (*sizes == 'f' ? 4 : 8) : (byte)(*sizes - '0');
    }
}

/* A callee reads a caller's variables through a pointer, so what the model has put there by now is an argument too. */
static void note_pointee(struct call *call, size_t at)
{
    word address = call->values[at];
    memset(call->seen[at], 0, sizeof call->seen[at]);
    int is_readable = shared->side == TARGET ? STACK_TOP - address - 1 < FRAMES_BYTES - PAGE : in_frame(address) & ESCAPING_BYTE;
    if (!is_readable)
        return;
    memcpy(call->pointees[at], (const void *)address, sizeof call->pointees[at]);
    for (word i = 0; i < sizeof call->seen[at]; i++) {
        if (shared->side == PREDICTION && !(in_frame(address + i) & ESCAPING_BYTE))
            break;
        byte filling = (byte)(arguments[FILLING] >> (address + i) % 8 * 8);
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

/* Returns from the call in the callee's place. It changes no register that the real one would keep, since compilers rely on that. */
static void stand_in(ucontext_t *context, word address)
{
    static const int passed[6] = {REG_RDI, REG_RSI, REG_RDX, REG_RCX, REG_R8, REG_R9};
    greg_t *registers = context->uc_mcontext.gregs;
    struct run *run = &runs[shared->side];
    const word *stack = (const word *)registers[REG_RSP];
    const struct callee *callee = callee_at(address);
    word flags = callee ? callee->flags : SETS_RAX | SETS_RDX | SETS_XMM0;
    /* Above the return address, the function has overwritten that and returned into nothing. */
    if ((flags & IS_CRASH) || (word)stack > STACK_TOP - ABOVE_FRAME || !is_in_stack((word)stack))
        end_run(GAVE_UP);
    struct call *call = &run->calls[run->call_count];
    call->address = address;
    call->callee = callee;
    struct site site = site_of(stack[0]);
    call->certain = callee ? callee->certain : 0;
    if (!callee || (flags & IS_VARIADIC))
        call->certain |= site.passed;
    if ((flags & HAS_FORMAT) && (byte)registers[REG_RAX] <= 8)
        call->certain |= (((word)1 << (byte)registers[REG_RAX]) - 1) << 6;
    for (size_t i = 0; i < 6; i++) {
        call->values[i] = (word)registers[passed[i]];
        note_pointee(call, i);
    }
    for (size_t i = 0; i < 8; i++) {
        call->values[6 + i] = load((const byte *)&context->uc_mcontext.fpregs->_xmm[i], 8);
        call->values[14 + i] = stack[1 + i];
    }
    memset(call->sizes, 0, sizeof call->sizes);
    call->has_sizes = shared->side == PREDICTION && next_call && is_in_image(PREDICTION, stack[0]);
    if (call->has_sizes)
        place_sizes(call, next_call);
    word value = last_answer = call->answer = answer(run->call_count++, (flags & ALLOCATES) != 0);
    /* A made-up list may never end. Both sides stop at the same call, and are compared that far. */
    if ((flags & NEVER_RETURNS) || run->call_count == CALLS)
        end_run(NEVER_RETURNED);
    /* Code that reads only `eax` shows that the callee gives no more. A wider answer is no input of this function. */
    if ((flags & SETS_RAX) && site.result_bytes % 8 && value >> 8 * site.result_bytes)
        end_run(GAVE_UP);
    if (flags & SETS_RAX)
        registers[REG_RAX] = (greg_t)value;
    if (flags & SETS_RDX)
        registers[REG_RDX] = (greg_t)(value >> 1);
    if (flags & SETS_XMM0) {
        /* Its low half is a float and the whole a double, and both are ordinary numbers. */
        double real = (double)(int16_t)value / 4;
        float narrow = (float)real;
        word bits[2] = {load((const byte *)&real, 8) >> 32 << 32 | load((const byte *)&narrow, 4), 0};
        memcpy(&context->uc_mcontext.fpregs->_xmm[0], bits, sizeof bits);
    }
    registers[REG_RIP] = (greg_t)stack[0];
    registers[REG_RSP] += 8;
}
