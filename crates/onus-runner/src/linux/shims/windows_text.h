/* Wide strings, and the two code pages that are here: UTF-8, and 1252 as the system's own. */

enum { WESTERN = 1252, UTF8 = 65001, TOO_LITTLE_ROOM = 122, REPLACEMENT = 0xfffd };

static size_t wide_length(const wide *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

static int wide_order(const wide *a, const wide *b, size_t most)
{
    for (; most && *a && *a == *b; most--)
        a++, b++;
    return most ? (*a > *b) - (*a < *b) : 0;
}

SAME_AS(wcslen, wide_length) SAME_AS(wcsncmp, wide_order)
SHIM(int, wcscmp, (const wide *a, const wide *b), return wide_order(a, b, SIZE_MAX))
SHIM(wide *, wcscpy, (wide *to, const wide *from), return memcpy(to, from, 2 * wide_length(from) + 2))

static int is_utf8(uint32_t page)
{
    /* The pages up to 3 name the system's or the thread's own. */
    if (page > 3 && page != WESTERN && page != UTF8)
        onus_lack("%s, which has no shim", "a code page other than 1252 and UTF-8");
    return page == UTF8;
}

/* 1252 differs from the first 256 characters of Unicode only here. */
static uint32_t from_western(unsigned char byte)
{
    static const wide from_0x80[] = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
    return byte >> 5 == 4 ? from_0x80[byte - 0x80] : byte;
}

static uint32_t next_of_utf8(const unsigned char **at, const unsigned char *end)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    uint32_t first = *(*at)++, more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : first >= 0xc0;
    uint32_t letter = more ? first & 0x3f >> more : first;
    for (uint32_t i = 0; i < more; i++) {
        if (*at == end || **at >> 6 != 2)
            return REPLACEMENT;
        letter = letter << 6 | (*(*at)++ & 0x3f);
    }
    int is_sound = first >> 6 != 2 && first < 0xf8 && letter >= smallest[more] && letter <= 0x10ffff && letter >> 11 != 0x1b;
    return is_sound ? letter : REPLACEMENT;
}

/* With no room at all, the caller asks only for the length. */
#define PUT(unit) (length < room ? out[length] = (unit) : 0, length++)
#define LENGTH_OR_FAILURE (room && length > room ? failed(TOO_LITTLE_ROOM) : length)

SYSTEM(int, MultiByteToWideChar, (uint32_t page, uint32_t flags, const unsigned char *text, int count, wide *out, int room), {
    int length = 0;
    for (const unsigned char *end = text + (count < 0 ? strlen((const char *)text) + 1 : (size_t)count); text < end;) {
        uint32_t letter = is_utf8(page) ? next_of_utf8(&text, end) : from_western(*text++);
        if (letter > 0xffff)
            PUT(0xd7c0 + (letter >> 10));
        PUT(letter > 0xffff ? 0xdc00 + (letter & 0x3ff) : letter);
    }
    return LENGTH_OR_FAILURE;
})

SYSTEM(int, WideCharToMultiByte, (uint32_t page, uint32_t flags, const wide *text, int count, unsigned char *out, int room, const char *otherwise, int *had_to), {
    int length = 0, lacked = 0;
    for (const wide *end = text + (count < 0 ? wide_length(text) + 1 : (size_t)count); text < end;) {
        uint32_t letter = *text++, byte = 0;
        if (letter >> 10 == 0x36 && text < end && *text >> 10 == 0x37)
            letter = (letter - 0xd7c0) << 10 | (*text++ & 0x3ff);
        if (is_utf8(page)) {
            letter = letter >> 11 == 0x1b ? REPLACEMENT : letter;
            int more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
            PUT((more ? 0xff80 >> more : 0) | letter >> 6 * more);
            while (more--)
                PUT(0x80 | (letter >> 6 * more & 0x3f));
            continue;
        }
        while (byte < 256 && from_western((unsigned char)byte) != letter)
            byte++;
        lacked |= byte == 256;
        PUT(byte < 256 ? byte : otherwise ? *otherwise : '?');
    }
    if (had_to)
        *had_to = lacked;
    return LENGTH_OR_FAILURE;
})

SYSTEM(uint32_t, GetACP, (void), return WESTERN)
SYSTEM(int, AreFileApisANSI, (void), return 1)
SYSTEM(int, IsValidCodePage, (uint32_t page), is_utf8(page); return 1)
SYSTEM(int, IsDBCSLeadByteEx, (uint32_t page, unsigned char byte), is_utf8(page); return 0)
struct page_info { uint32_t most_bytes; char otherwise[2], lead_bytes[12]; };
SYSTEM(int, GetCPInfo, (uint32_t page, struct page_info *out), *out = (struct page_info){is_utf8(page) ? 4 : 1, "?", ""}; return 1)

/* The runtime makes its tables of letters from these two. They know the letters of Latin-1. */
static wide in_other_case(wide letter, int to_upper)
{
    wide upper = letter & ~0x20;
    int is_letter = (upper >= 'A' && upper <= 'Z') || (upper >= 0xc0 && upper <= 0xde && upper != 0xd7);
    return !is_letter ? letter : to_upper ? upper : upper | 0x20;
}

SYSTEM(int, GetStringTypeW, (uint32_t kind, const wide *text, int count, uint16_t *out), {
    for (size_t i = 0; i < (count < 0 ? wide_length(text) + 1 : (size_t)count); i++)
        out[i] = text[i] < 128 ? classes_of(text[i]) : in_other_case(text[i], 0) != text[i] ? 0x101 : in_other_case(text[i], 1) != text[i] ? 0x102 : 0;
    return 1;
})

SYSTEM(int, LCMapStringW, (uint32_t locale, uint32_t how, const wide *text, int count, wide *out, int room), {
    enum { TO_LOWER = 0x100, TO_UPPER = 0x200 };
    int length = 0;
    if (how != TO_LOWER && how != TO_UPPER)
        onus_lack("%s, which has no shim", "a use of LCMapStringW other than to change case");
    for (size_t i = 0; i < (count < 0 ? wide_length(text) + 1 : (size_t)count); i++)
        PUT(in_other_case(text[i], how == TO_UPPER));
    return LENGTH_OR_FAILURE;
})
