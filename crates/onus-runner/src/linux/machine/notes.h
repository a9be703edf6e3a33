/* What the model read and compared on one input. onus steers the search by it, and shrinks an input to what was read. */

static struct read {
    word place, value;
} reads[READS];
static struct comparison {
    word a, b, reads_before;
} comparisons[COMPARISONS];
static size_t read_count, comparison_count;
static int is_novel, is_steering;
/* For each slot of a small hash table, the input that last used it, and for which place. */
static struct {
    word input, place;
} noted[4 * READS];
static word input_number;
/* The ways in which this run's comparisons came out, and those of no compared run before it. */
static byte unsettled[SITES];
static uint16_t unsettled_slots[SITES];
static size_t unsettled_count;

static void begin_notes(void)
{
    read_count = comparison_count = 0;
    is_novel = 0;
    input_number++;
}

/* Returns 0 if the run has touched that place before. */
static int is_first_touch(word place)
{
    size_t slot = place * 0x9e3779b97f4a7c15 >> 54;
    if (noted[slot].input == input_number && noted[slot].place == place)
        return 0;
    noted[slot].input = input_number;
    noted[slot].place = place;
    return 1;
}

static void note_read(word address, word size, word value)
{
    word place = address | size << 48;
    if (read_count < READS && is_first_touch(place))
        reads[read_count++] = (struct read){place, value};
}

/* A comparison is new if its operands never stood in this way to each other: equal, or near or far on either side. */
static inline void compared(const void *site, word a, word b, int64_t distance)
{
    if (!is_steering || shared->side != PREDICTION)
        return;
    word slot = ((word)site - bases[PREDICTION]) * 0x9e3779b97f4a7c15 >> 52;
    word magnitude = distance < 0 ? -(word)distance : (word)distance;
    word feature = (word)1 << (distance ? 1 + (distance < 0) + 2 * (magnitude > 1) + 2 * (magnitude > 64) : 0);
    if (!(shared->features[slot] & feature << 8) && !(unsettled[slot] & feature)) {
        if (!unsettled[slot])
            unsettled_slots[unsettled_count++] = (uint16_t)slot;
        unsettled[slot] |= (byte)feature;
    }
    /* The latest ones decided where the run ended. A loop's are all alike, so of each place only the first is kept. */
    if (is_first_touch((word)site))
        comparisons[comparison_count++ % COMPARISONS] = (struct comparison){a, b, read_count};
}

#include "../comparisons.h"

/* A way is new once in a run that crashed, and once more in one that was compared. A run that took too long teaches nothing. */
static void settle_comparisons(int has_ended, int was_compared)
{
    for (; unsettled_count; unsettled_count--) {
        word slot = unsettled_slots[unsettled_count - 1], ways = unsettled[slot];
        ways = was_compared ? ways << 8 | ways : has_ended ? ways : 0;
        is_novel |= (ways & ~shared->features[slot]) != 0;
        shared->features[slot] |= ways;
        unsettled[slot] = 0;
    }
}

static void write_notes(word input_start)
{
    size_t kept = comparison_count < COMPARISONS ? comparison_count : COMPARISONS;
    if (shared->note_words + 3 + 2 * read_count + 3 * kept > NOTE_WORDS)
        return;
    word *notes = shared->rest + shared->input_words + shared->note_words;
    *notes++ = input_start;
    *notes++ = read_count;
    *notes++ = kept;
    memcpy(notes, reads, read_count * sizeof *reads);
    notes += 2 * read_count;
    for (size_t i = 0; i < kept; i++)
        memcpy(notes + 3 * i, &comparisons[(comparison_count - kept + i) % COMPARISONS], sizeof *comparisons);
    shared->note_words += 3 + 2 * read_count + 3 * kept;
}
