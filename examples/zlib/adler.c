unsigned long reduced_each_byte(unsigned long adler, const unsigned char *buf, unsigned len)
{
    unsigned low = adler & 0xffff, high = adler >> 16;
    for (unsigned i = 0; i < len; i++) {
        low = (low + buf[i]) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

/* Right until `high` outgrows 32 bits, which takes some thousands of bytes. */
unsigned long reduced_at_the_end(unsigned long adler, const unsigned char *buf, unsigned len)
{
    unsigned low = adler & 0xffff, high = adler >> 16;
    for (unsigned i = 0; i < len; i++) {
        low += buf[i];
        high += low;
    }
    return high % 65521 << 16 | low % 65521;
}
