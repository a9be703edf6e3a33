/* What a translated model calls: its frame, its registers, and the hooks that the compiler puts around each access. */

enum { FRAMES_BYTES = 8 << 20, MAP_BYTES = 1 << 18, ABOVE_FRAME = RETURN_BYTES + 8 * (FILLING - STACK_WORD), FUEL = 4000, SEGMENTS = 64 };
enum { UNDECLARED_BYTE, OWN_BYTE, ESCAPING_BYTE };

static word arguments[ARGUMENTS], fuel, frames_used, last_answer;
/* For each byte below the top of the outermost frame. */
static byte frame_map[MAP_BYTES];
static size_t mapped_bytes;
static struct {
    word start, end;
} readable[SEGMENTS];
static size_t readable_count;
/* For each value of the model's next call, how many of its bytes it passes, as a digit. */
static const char *next_call;

EXPORTED word onus_base;
EXPORTED int onus_has_result;

/* The model has used a value that its decompiler does not know. If the runs then differ, that shows nothing. */
static int is_in_doubt;

EXPORTED THEIRS void onus_doubt(void)
{
    is_in_doubt = 1;
}

/* The decompiler does not say what happens on this path. */
EXPORTED THEIRS _Noreturn void onus_give_up(void)
{
    shared->doubted = 1;
    end_run(GAVE_UP);
}

EXPORTED THEIRS word onus_register(int number)
{
    return arguments[number];
}

EXPORTED THEIRS word onus_last_answer(void)
{
    return last_answer;
}

static void fill_stack(word top, size_t bytes)
{
    for (cell *at = (cell *)top - (bytes + sizeof(cell) - 1) / sizeof(cell); at < (cell *)top; at++)
        *at = (cell)arguments[FILLING];
    for (size_t i = 0; i < FILLING - STACK_WORD; i++)
        ((cell *)(top + RETURN_BYTES))[i] = (cell)arguments[STACK_WORD + i];
}

/* Each variable is its distance below the top, its size, and whether a callee may see it. */
EXPORTED THEIRS char *onus_new_frame(word bytes, const unsigned (*variables)[3], word count)
{
    word top = FRAMES_TOP - frames_used - ABOVE_FRAME, is_outermost = frames_used == 0;
    frames_used += (bytes + ABOVE_FRAME + PAGE) / PAGE * PAGE;
    if (frames_used > FRAMES_BYTES || bytes > MAP_BYTES)
        end_run(GAVE_UP);
    fill_stack(top, bytes);
    if (is_outermost && mapped_bytes == 0) {
        mapped_bytes = bytes;
        for (size_t i = 0; i < count; i++)
            for (size_t at = 0; at < variables[i][1] && at < variables[i][0]; at++)
                frame_map[variables[i][0] - at - 1] |= variables[i][2] ? ESCAPING_BYTE | OWN_BYTE : OWN_BYTE;
    }
    return (char *)top;
}

/* Of the inner frames of a recursion, nothing is known. */
static byte in_frame(word address)
{
    word below = FRAMES_TOP - ABOVE_FRAME - address - 1;
    if (below < mapped_bytes)
        return frame_map[below];
    int is_argument = FRAMES_TOP - address - 1 < ABOVE_FRAME - RETURN_BYTES;
    int is_inner = below >= mapped_bytes + PAGE && FRAMES_TOP - address < frames_used;
    return is_argument || is_inner ? OWN_BYTE : UNDECLARED_BYTE;
}

EXPORTED THEIRS void onus_call(word callee, const char *sizes)
{
    /* A jump table that the decompiler did not recover leads into the middle of the binary's own function. */
    word entry = bases[TARGET] + shared->images[TARGET].function;
    if (callee > entry && callee < bases[TARGET] + shared->entry_end)
        end_run(GAVE_UP);
    next_call = sizes;
}

static int note_readable(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < object->dlpi_phnum && readable_count < SEGMENTS; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        if (part->p_type == PT_LOAD && (!(part->p_flags & PF_W) || strstr(object->dlpi_name, "/libc.so"))) {
            readable[readable_count].start = object->dlpi_addr + part->p_vaddr;
            readable[readable_count++].end = object->dlpi_addr + part->p_vaddr + part->p_memsz;
        }
    }
    return 0;
}

/* A made-up index can lead anywhere. Beside the two sides' own variables, or inside this runtime, they would differ by chance. */
static int is_wild(word address, int writes)
{
    if (!(shared->options & SHARES_IMAGE))
        return 0;
    if (is_in_stack(address))
        return address >= STACK_TOP ? in_frame(address) == UNDECLARED_BYTE : address < (word)__builtin_frame_address(0);
    if (!is_of_process(address) || is_in_image(TARGET, address) || address == (word)&onus_base || address == (word)&onus_has_result)
        return 0;
    if (address - ((word)&errno - 3 * PAGE) < 5 * PAGE)
        return 0;
    for (size_t i = 0; i < readable_count && !writes; i++)
        if (address >= readable[i].start && address < readable[i].end)
            return 0;
    return 1;
}

static inline void touched(const void *pointer, word size, int writes)
{
    word address = (word)pointer;
    if (!fuel)
        return;
    int is_input = (address >= MEMORY_START && address < MEMORY_END) || ((shared->options & SHARES_IMAGE) && is_global(address));
    if (!is_input && is_wild(address, writes))
        end_run(GAVE_UP);
    for (word at = 0; is_input && at < size && at < 32; at += sizeof(cell)) {
        word part = size - at < sizeof(cell) ? size - at : sizeof(cell);
        if (writes)
            is_first_touch(as_in_input(address + at) | part << 48);
        else
            note_read(as_in_input(address + at), part, load((const byte *)pointer + at, part));
    }
}

#define ON_ACCESS(size)                                                                                                \
    EXPORTED THEIRS void __tsan_read##size(const void *at) { touched(at, size, 0); }                                          \
    EXPORTED THEIRS void __tsan_write##size(const void *at) { touched(at, size, 1); }                                         \
    EXPORTED THEIRS void __tsan_unaligned_read##size(const void *at) { touched(at, size, 0); }                                \
    EXPORTED THEIRS void __tsan_unaligned_write##size(const void *at) { touched(at, size, 1); }
ON_ACCESS(1) ON_ACCESS(2) ON_ACCESS(4) ON_ACCESS(8) ON_ACCESS(16)
EXPORTED THEIRS void __tsan_read_range(const void *at, size_t size) { touched(at, size, 0); }
EXPORTED THEIRS void __tsan_write_range(const void *at, size_t size) { touched(at, size, 1); }
EXPORTED THEIRS void *__tsan_memcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
EXPORTED THEIRS void *__tsan_memmove(void *to, const void *from, size_t size) { return memmove(to, from, size); }
EXPORTED THEIRS void *__tsan_memset(void *to, int value, size_t size) { return memset(to, value, size); }
EXPORTED THEIRS void __tsan_init(void) {}
EXPORTED THEIRS void __tsan_func_entry(void *caller) { (void)caller; }
EXPORTED THEIRS void __tsan_func_exit(void) {}

/* A made-up count can keep a loop going for hours. */
EXPORTED THEIRS void __sanitizer_cov_trace_pc(void)
{
    if (fuel && --fuel == 0)
        end_run(GAVE_UP);
}
