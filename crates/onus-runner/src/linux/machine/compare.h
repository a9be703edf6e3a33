/* Finds the first way in which the two runs of an input differ. */

enum agreement { AGREE, DIFFER, UNCOMPARED };

static word low_bytes(word value, size_t bytes)
{
    return bytes >= 8 ? value : value & (((word)1 << 8 * bytes) - 1);
}

/* Whether the model computed it from a variable that it never set, as decompilers do for what a callee left behind. */
static int is_unset(word value, size_t bytes)
{
    if (bytes < 4)
        return low_bytes(value, bytes) == low_bytes(UNSET, bytes);
    return (uint32_t)value >> 8 == (uint32_t)UNSET >> 8 || (bytes > 4 && value >> 40 == UNSET >> 40);
}

/* Each side has variables of its own on the stack, and each build has an image of its own. */
static int values_agree(word predicted, word observed)
{
    if (predicted == observed || (is_in_stack(predicted) && is_in_stack(observed)))
        return 1;
    return !(shared->options & SHARES_IMAGE) && is_in_image(PREDICTION, predicted) && is_in_image(TARGET, observed);
}

static void describe(word value, int side, word *shown, word *origin)
{
    int image = shared->options & SHARES_IMAGE ? TARGET : side;
    *origin = is_in_image(image, value) ? IN_IMAGE : is_in_stack(value) ? IN_STACK : is_of_process(value) ? IN_LIBRARY : NUMBER;
    *shown = *origin == IN_IMAGE ? value - bases[image] - shared->images[image].start : *origin == NUMBER ? value : 0;
}

static enum agreement differ(enum what what, word index, word predicted, word observed)
{
    shared->difference.what = what;
    shared->difference.index = index;
    describe(predicted, PREDICTION, &shared->difference.values[0], &shared->difference.origins[0]);
    describe(observed, TARGET, &shared->difference.values[1], &shared->difference.origins[1]);
    return DIFFER;
}

/* The model gives what it never set. That is no agreement, and no counterexample that could be shown either. */
static enum agreement left_unset(void)
{
    shared->doubted = 1;
    return UNCOMPARED;
}

static enum agreement compare_pointees(const struct call *predicted, const struct call *observed, size_t at)
{
    for (size_t i = 0; i < POINTEE_CELLS && observed->seen[at][0]; i++) {
        word mask = load(predicted->seen[at] + sizeof(cell) * i, sizeof(cell)) * 0xff, a = predicted->pointees[at][i], b = observed->pointees[at][i];
        if ((a ^ b) & mask && !values_agree(a, b) && !is_unset(a, sizeof(cell)))
            return differ(POINTEE, pointee_argument(at) | sizeof(cell) * i << 8, a & mask, b & mask);
    }
    return AGREE;
}

static enum agreement compare_arguments(const struct call *predicted, const struct call *observed)
{
    const struct callee *callee = observed->callee;
    for (size_t at = 0; at < CALL_WORDS; at++) {
        size_t passed = predicted->sizes[at], bytes = passed;
        int is_certain = observed->certain >> at & 1;
        size_t read = !callee ? 0 : at < FIRST_ON_STACK ? callee->widths[at] : at - FIRST_ON_STACK < callee->stack_words ? 4 : 0;
        if (!predicted->has_sizes)
            bytes = is_certain ? read : 0;
        else if (is_certain && !passed)
            return differ(LOST_ARGUMENT, at, 0, low_bytes(observed->values[at], read ? read : 8));
        else if (callee && (read || !(callee->flags & IS_VARIADIC)))
            bytes = read < passed && (at < FIRST_ON_STACK || !read) ? read : passed;
        word a = low_bytes(predicted->values[at], bytes), b = low_bytes(observed->values[at], bytes);
        /* Where the callee is not known, it may well take an int, and then never sees how that was extended. */
        if (!read && bytes == 8 && at < FIRST_FLOAT && a == (word)(int32_t)b && b >> 32 == 0)
            continue;
        if (bytes == 0 || (is_unset(a, bytes) && !is_certain))
            continue;
        if (at >= FIRST_FLOAT && at < FIRST_ON_STACK && bytes >= 4 ? !reals_agree(a, b, bytes) : !values_agree(a, b))
            return differ(CALL_ARGUMENT, at, a, b);
        for (size_t i = 0; i < POINTEES && predicted->has_sizes && is_in_stack(a); i++)
            if (pointee_argument(i) == at && compare_pointees(predicted, observed, i) == DIFFER)
                return DIFFER;
    }
    return AGREE;
}

static enum agreement compare_calls(void)
{
    for (size_t i = 0; i < runs[PREDICTION].call_count || i < runs[TARGET].call_count; i++) {
        const struct call *predicted = &runs[PREDICTION].calls[i], *observed = &runs[TARGET].calls[i];
        shared->difference.call = i;
        word made = (i < runs[PREDICTION].call_count) | (i < runs[TARGET].call_count) << 1;
        if (made != 3 || predicted->address != observed->address)
            return differ(CALLEE, made, made & 1 ? predicted->address : 0, made & 2 ? observed->address : 0);
        describe(observed->address, TARGET, &shared->difference.callee, &shared->difference.callee_origin);
        if (compare_arguments(predicted, observed) == DIFFER)
            return DIFFER;
    }
    return AGREE;
}

static enum agreement compare_memory(void)
{
    const struct change *a = runs[PREDICTION].changes, *a_end = a + runs[PREDICTION].change_count;
    const struct change *b = runs[TARGET].changes, *b_end = b + runs[TARGET].change_count;
    while (a < a_end || b < b_end) {
        const struct change *first = b == b_end || (a < a_end && a->address < b->address) ? a : b;
        word predicted = a < a_end && a->address == first->address ? a++->after : first->before;
        word observed = b < b_end && b->address == first->address ? b++->after : first->before;
        if (!values_agree(predicted, observed))
            return is_unset(predicted, sizeof(cell)) ? left_unset() : differ(MEMORY, as_in_input(first->address), predicted, observed);
    }
    return AGREE;
}

static enum agreement compare_results(void)
{
    const struct run *a = &runs[PREDICTION], *b = &runs[TARGET];
    size_t bytes = shared->result_bytes;
    word predicted = low_bytes(shared->result_is_float ? a->float_result : a->result, bytes);
    word observed = low_bytes(shared->result_is_float ? b->float_result : b->result, bytes);
    if (shared->result_is_float)
        return reals_agree(predicted, observed, bytes) ? AGREE : differ(FLOAT_RESULT, 0, predicted, observed);
    /* Each build has its own copy of a string. */
    if ((shared->options & RESULT_IS_TEXT) && is_in_image(PREDICTION, predicted) && is_in_image(TARGET, observed)) {
        const byte *first = (const byte *)predicted, *second = (const byte *)observed;
        for (size_t at = 0; !is_global(predicted) && !is_global(observed) && (first[at] || second[at]); at++)
            if (first[at] != second[at])
                return differ(TEXT_RESULT, at, first[at], second[at]);
    }
    if (!values_agree(predicted, observed))
        return bytes >= 4 && is_unset(predicted, bytes) ? left_unset() : differ(RESULT, 0, predicted, observed);
    return bytes <= 8 || is_unset(a->second_result, 8) || values_agree(a->second_result, b->second_result) ? AGREE : differ(RESULT, 1, a->second_result, b->second_result);
}

static enum agreement compare_runs(int has_result)
{
    const struct run *a = &runs[PREDICTION], *b = &runs[TARGET];
    /* A fault of the binary shows that it was given no input of its own. A decompiler may drop or move the load that faults. */
    int is_invalid = b->end == SIGSEGV || b->end == SIGBUS || b->end == GAVE_UP;
    int have_both_ended = a->end != RETURNED && a->end != NEVER_RETURNED && b->end != RETURNED && b->end != NEVER_RETURNED;
    if (is_invalid || have_both_ended)
        return UNCOMPARED;
    enum agreement agreement = a->end == RETURNED || a->end == NEVER_RETURNED ? compare_calls() : AGREE;
    if (agreement == AGREE && a->end != b->end)
        agreement = differ(END, 0, a->end, b->end);
    has_result &= a->end == RETURNED;
    if (agreement == AGREE && has_result)
        agreement = compare_results();
    if (agreement == AGREE)
        agreement = compare_memory();
    size_t printed = a->output_length < OUTPUT_BYTES ? a->output_length : OUTPUT_BYTES;
    if (agreement == AGREE && (a->output_length != b->output_length || memcmp(a->output, b->output, printed) != 0))
        agreement = differ(OUTPUT, 0, a->output_length, b->output_length);
    if (agreement == AGREE && a->error_number != b->error_number)
        agreement = differ(ERROR_NUMBER, 0, a->error_number, b->error_number);
    if (agreement == DIFFER && is_in_doubt) {
        shared->doubted = 1;
        return UNCOMPARED;
    }
    /* That neither side does anything shows something only of a function that has been seen to do something. */
    shared->has_had_effect |= agreement == AGREE && (has_result || b->call_count || b->change_count || b->output_length);
    return agreement == AGREE && !shared->has_had_effect ? UNCOMPARED : agreement;
}
