/* The callbacks of -fsanitize-coverage=trace-cmp. Each hands its operands to the includer's `compared`. */

#define ON_COMPARISON(name, bits)                                                                                      \
    EXPORTED THEIRS void __sanitizer_cov_trace_##name(uint##bits##_t a, uint##bits##_t b)                                     \
    {                                                                                                                  \
        compared(__builtin_return_address(0), a, b, (int##bits##_t)(a - b));                                           \
    }
ON_COMPARISON(cmp1, 8) ON_COMPARISON(cmp2, 16) ON_COMPARISON(cmp4, 32) ON_COMPARISON(cmp8, 64)
ON_COMPARISON(const_cmp1, 8) ON_COMPARISON(const_cmp2, 16) ON_COMPARISON(const_cmp4, 32) ON_COMPARISON(const_cmp8, 64)

EXPORTED THEIRS void __sanitizer_cov_trace_cmpf(float a, float b)
{
    word x = load((unsigned char *)&a, sizeof a), y = load((unsigned char *)&b, sizeof b);
    compared(__builtin_return_address(0), x, y, (int32_t)(x - y));
}

EXPORTED THEIRS void __sanitizer_cov_trace_cmpd(double a, double b)
{
    word x = load((unsigned char *)&a, sizeof a), y = load((unsigned char *)&b, sizeof b);
    compared(__builtin_return_address(0), x, y, (int64_t)(x - y));
}

EXPORTED THEIRS void __sanitizer_cov_trace_switch(word value, const word *cases)
{
    for (word i = 0; is_steering && i < cases[0]; i++)
        compared((const char *)__builtin_return_address(0) + (i << 20), value, cases[2 + i], value != cases[2 + i]);
}
