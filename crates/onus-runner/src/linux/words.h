/* What both runtimes do with a value. The file that includes this has `word`, and `shared` with the ULPs allowed. */

static word load(const unsigned char *bytes, size_t size)
{
    word value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static int reals_agree(word a, word b, size_t size)
{
    word sign = (word)1 << (8 * size - 1), infinity = size == 4 ? 0x7f800000 : 0x7ff0000000000000;
    word x = a & ~sign, y = b & ~sign;
    if (x >= infinity || y >= infinity || !shared->ulps)
        return a == b || (x > infinity && y > infinity);
    return ((a ^ b) & sign ? x + y : x > y ? x - y : y - x) <= shared->ulps;
}
