/* Memory that is made where a function touches it. Its content follows from the input alone, so both sides find the same. */

enum { OBJECTS = 24, FIRST_ALLOCATED = 32, POOL_CELLS = 2048, CELLS = PAGE / sizeof(cell), MOST_PAGES = 160, KEPT_PAGES = 48, NEW_PAGES = 10 };
enum style { POINTERS, MIXED, NUMBERS, BYTES, SPARSE, STYLES };

static word seed;
static const word *overrides;
static size_t override_count;
static cell pools[STYLES][POOL_CELLS + CELLS];

/* In the order of their addresses. A page of globals also has its content as it was loaded. */
static struct page {
    cell *address, *pristine, *loaded;
} pages[MOST_PAGES];
static size_t page_count;
static cell (*copies)[2][CELLS];
static cell *spare_copies[MOST_PAGES];

/* How many more pages this run may make. */
static size_t pages_left;

/* A made-up length is mostly huge, and following each for long would leave time for few inputs. Some do get to run long. */
static word allowance(void)
{
    return seed % 64 < 4 ? 16 : 1;
}

static word mix(word value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* Read as two integers, a pointer is two small ones. So one word serves whichever type the function takes it for. */
static word some_pointer(word random)
{
    return OBJECT(1 + random % OBJECTS) + (random >> 8 & 3 ? (random >> 16 & 7) * 16 : 0);
}

static word some_number(word random)
{
    static const word edges[] = {0, 0, 1, 1, 2, (word)-1, 0x7fffffff, 0x80000000, 0xffffffff, 0xff, 0x100, 0xffff};
    switch (random & 7) {
    case 0: return mix(random);
    case 1: return mix(random) >> (random >> 8 & 63);
    case 2: return -(random >> 8 & 15);
    case 3: return shared->constants[random >> 8 & 63];
    case 4: return edges[(random >> 8) % (sizeof edges / sizeof *edges)];
    default: return random >> 8 & (random & 64 ? 15 : 255);
    }
}

static word some_word(enum style style, word random)
{
    if (style == SPARSE)
        return random % 4 ? 0 : some_pointer(random >> 8);
    if (style == BYTES)
        return random & 3 ? mix(random) : mix(random) & mix(~random) & 0x7f7f7f7f007f7f7f;
    if (random % 16 < (style == POINTERS ? 16 : style == MIXED ? 10 : 3))
        return some_pointer(random >> 8);
    if (random >> 4 & 1)
        return random >> 5 & 1 ? 0 : some_number(random >> 8);
    return (uint32_t)some_number(random >> 8) | some_number(mix(random)) << 32;
}

static void prepare_memory(void)
{
    for (word style = 0; style < STYLES; style++)
        for (word i = 0; i < POOL_CELLS + CELLS; i++)
            pools[style][i] = some_word(style, mix(style << 32 | (i + 1)));
    copies = reserve(NULL, sizeof *copies * MOST_PAGES);
    for (size_t i = 0; i < MOST_PAGES; i++)
        spare_copies[i] = copies[i][0];
}

/* Where an address of this process stands in an input. */
static word as_in_input(word address)
{
    return is_in_image(TARGET, address) ? GLOBAL(address - bases[TARGET] - shared->images[TARGET].start) : address;
}

static void apply_overrides(word start, void *content, size_t bytes)
{
    for (size_t i = 0; i < override_count; i++) {
        word address = overrides[2 * i] << 16 >> 16, size = overrides[2 * i] >> 48, value = overrides[2 * i + 1];
        if (address + size <= start || address >= start + bytes)
            continue;
        for (word at = 0; at < size && at < 8; at++)
            if (address + at - start < bytes)
                ((byte *)content)[address + at - start] = (byte)(value >> 8 * at);
    }
}

static void fill(struct page *page)
{
    word address = (word)page->address;
    if (page->loaded) {
        memcpy(page->pristine, page->loaded, PAGE);
    } else if (seed == 0) {
        memset(page->pristine, 0, PAGE);
    } else {
        /* The seed says how tame the input is, since a function gets far only where its pointers can be followed. */
        static const byte styles[4][8] = {{0, 0, 0, 0, 0, 0, 0, 1}, {0, 0, 0, 0, 1, 1, 1, 3}, {0, 1, 1, 1, 2, 3, 4, 4}, {1, 2, 2, 3, 3, 4, 4, 4}};
        byte style = styles[seed % 4][mix(seed ^ OBJECT((address - OBJECT(0)) / OBJECT_BYTES)) % 8];
        memcpy(page->pristine, pools[style] + mix(seed + address) % POOL_CELLS, PAGE);
    }
    if (!page->loaded || (shared->options & SHARES_IMAGE))
        apply_overrides(as_in_input(address), page->pristine, PAGE);
    memcpy(page->address, page->pristine, PAGE);
}

/* Whether the address is on a page that holds the target's or the prediction's globals. */
static int is_global(word address)
{
    for (int side = 0; side < 2; side++)
        for (word i = 0; i < shared->images[side].state_count; i++) {
            word start = bases[side] + shared->images[side].states[i][0], end = start + shared->images[side].states[i][1];
            if (address / PAGE >= start / PAGE && address / PAGE <= (end - 1) / PAGE)
                return 1;
        }
    return 0;
}

/* Globals can be read as they are. The first write to one of their pages makes it one that is compared and restored. */
static void watch_globals(int side)
{
    for (word i = 0; i < shared->images[side].state_count; i++) {
        word start = bases[side] + shared->images[side].states[i][0];
        mprotect((void *)(start / PAGE * PAGE), start % PAGE + shared->images[side].states[i][1], PROT_READ);
    }
}

/* Makes the page of an address. Returns 0 if it is none that can be made, or is there already. */
static int make_page(word address)
{
    cell *start = (cell *)(address / PAGE * PAGE);
    int is_made_up = address >= MEMORY_START && address < MEMORY_END;
    size_t at = 0;
    while (at < page_count && pages[at].address < start)
        at++;
    if ((!is_made_up && !is_global(address)) || (at < page_count && pages[at].address == start))
        return 0;
    if (page_count == MOST_PAGES || (is_made_up && pages_left-- == 0))
        end_run(GAVE_UP);
    struct page page = {start, spare_copies[page_count], NULL};
    if (is_made_up) {
        reserve(start, PAGE);
    } else {
        mprotect(start, PAGE, PROT_READ | PROT_WRITE);
        page.loaded = memcpy(page.pristine + CELLS, start, PAGE);
    }
    memmove(pages + at + 1, pages + at, (page_count++ - at) * sizeof *pages);
    pages[at] = page;
    fill(&pages[at]);
    return 1;
}

static void drop_pages(void)
{
    for (size_t i = 0; i < page_count; i++) {
        if (pages[i].loaded) {
            memcpy(pages[i].address, pages[i].loaded, PAGE);
            mprotect(pages[i].address, PAGE, PROT_READ);
        } else {
            munmap(pages[i].address, PAGE);
        }
    }
    page_count = 0;
}

/* Pages stay from one input to the next, because making one costs far more than filling it. */
static const word *begin_input(const word *input)
{
    seed = input[1];
    overrides = input + 2;
    override_count = input[0] / 16;
    if (page_count > KEPT_PAGES)
        drop_pages();
    for (size_t i = 0; i < page_count; i++)
        fill(&pages[i]);
    for (size_t i = 0; i < override_count && (shared->options & SHARES_IMAGE) && page_count < MOST_PAGES / 2; i++) {
        word address = overrides[2 * i] << 16 >> 16;
        if (address >= GLOBAL(0))
            make_page(address - GLOBAL(0) + bases[TARGET] + shared->images[TARGET].start);
    }
    return input + 1 + input[0] / 8;
}

struct change {
    word address, before, after;
};

/* The page that begins where this one ends, if it was made. */
static const struct page *page_after(const struct page *page)
{
    return page + 1 < pages + page_count && page[1].address == page->address + CELLS ? page + 1 : NULL;
}

/* Each build has an image of its own, so a pointer into that becomes one mark. It may lie across two words, or two pages. */
static void mark_own_pointers(const struct page *page)
{
    const struct page *next = page_after(page);
    int has_next_changed = next && next->address[0] != next->pristine[0];
    if (!has_next_changed && memcmp(page->address, page->pristine, PAGE) == 0)
        return;
    for (size_t at = 0; at < CELLS; at++) {
        int is_last = at + 1 == CELLS;
        int has_changed = page->address[at] != page->pristine[at];
        if (!has_changed && !(is_last ? has_next_changed : page->address[at + 1] != page->pristine[at + 1]))
            continue;
        size_t shifts = is_last && !next ? 1 : sizeof(cell);
        for (size_t shift = has_changed ? 0 : 1; shift < shifts; shift++) {
            byte *place = (byte *)&page->address[at] + shift;
            if (is_in_image((int)shared->side, load(place, sizeof(cell))))
                memcpy(place, &(cell){0xadd4e55}, sizeof(cell));
        }
    }
}

/* Lists the words that a run changed, in the order of their addresses, and changes them back. */
static size_t take_changes(struct change *changes)
{
    size_t count = 0;
    for (size_t i = 0; i < page_count && !(shared->options & SHARES_IMAGE); i++)
        mark_own_pointers(&pages[i]);
    for (size_t i = 0; i < page_count; i++) {
        cell *now = pages[i].address, *before = pages[i].pristine;
        if (memcmp(now, before, PAGE) == 0)
            continue;
        /* Two builds have globals of their own, which are not compared. */
        int is_shared = !pages[i].loaded || (shared->options & SHARES_IMAGE);
        for (size_t at = 0; at < CELLS && is_shared; at++)
            if (now[at] != before[at])
                changes[count++] = (struct change){(word)&now[at], before[at], now[at]};
        memcpy(now, before, PAGE);
    }
    return count;
}
