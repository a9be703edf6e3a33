/* What every translated function begins with. It includes no header, so that no name of one gets in its way. */

/* Memory is read through the types that end in `_at`, which may lie at any address. */
#define ONUS_TYPE(type, name) typedef type onus_##name; typedef type onus_##name##_at __attribute__((aligned(1), may_alias));
ONUS_TYPE(signed char, s8) ONUS_TYPE(short, s16) ONUS_TYPE(int, s32) ONUS_TYPE(long long, s64) ONUS_TYPE(__int128, s128)
ONUS_TYPE(unsigned char, u8) ONUS_TYPE(unsigned short, u16) ONUS_TYPE(unsigned, u32) ONUS_TYPE(unsigned long long, u64)
ONUS_TYPE(unsigned __int128, u128) ONUS_TYPE(float, f32) ONUS_TYPE(double, f64) ONUS_TYPE(long double, f128)
typedef long long onus_vector __attribute__((vector_size(16)));

/* The runtime knows this value as that of a variable which was never set. */
#define ONUS_UNSET 0xdeaddeaddeaddeadull

/* The symbol of a name in C, which some platforms begin with an underscore. */
#define ONUS_QUOTED(text) #text
#define ONUS_PREFIXED(prefix, name) ONUS_QUOTED(prefix) name
#define ONUS_SYMBOL(name) ONUS_PREFIXED(__USER_LABEL_PREFIX__, name)

int *__errno_location(void);

#ifdef ONUS_LINKED
#define ONUS_ENTRY static
static int onus_has_result;
#define onus_give_up() __builtin_trap()
#define onus_doubt() 0
#define onus_register(number) 0ull
#define onus_last_answer() 0ull
#else
#define ONUS_ENTRY
extern onus_u64 onus_base;
extern int onus_has_result;
void onus_give_up(void), onus_doubt(void), onus_call(onus_u64 callee, const char *sizes);
onus_u64 onus_register(int number), onus_last_answer(void);
char *onus_new_frame(onus_u64 bytes, const unsigned (*variables)[3], onus_u64 count);
#endif

static inline onus_u64 onus_thread(void)
{
    void *address = 0;
#if defined _WIN64
    __asm__("mov %%gs:0x30, %0" : "=r"(address));
#elif defined _WIN32
    __asm__("mov %%fs:0x18, %0" : "=r"(address));
#elif defined __x86_64__
    __asm__("mov %%fs:0, %0" : "=r"(address));
#elif defined __i386__
    __asm__("mov %%gs:0, %0" : "=r"(address));
#elif defined __linux__
    address = __builtin_thread_pointer();
#endif
    return (onus_u64)address;
}

static inline onus_u128 onus_load(onus_u64 address, int bytes)
{
    onus_u128 value = 0;
    while (bytes--)
        value = value << 8 | ((const onus_u8 *)address)[bytes];
    return value;
}

static inline onus_u128 onus_store(onus_u64 address, int bytes, onus_u128 value)
{
    for (int at = 0; at < bytes; at++)
        ((onus_u8 *)address)[at] = (onus_u8)(value >> 8 * at);
    return value;
}

static inline onus_u128 onus_insert(onus_u128 whole, int offset, onus_u128 part, int bytes)
{
    onus_u128 mask = (~(onus_u128)0 >> 8 * (16 - bytes)) << 8 * offset;
    return (whole & ~mask) | (part << 8 * offset & mask);
}

/* Upwards and byte by byte, as the processor's string instructions do. */
static inline onus_u64 onus_copy(onus_u64 to, onus_u64 from, onus_u64 bytes)
{
    for (onus_u64 at = 0; at < bytes; at++)
        ((char *)to)[at] = ((const char *)from)[at];
    return to;
}

static inline onus_u64 onus_copy_string(onus_u64 to, onus_u64 from, onus_u64 bytes)
{
    for (onus_u64 at = 0; at < bytes; at++)
        from += (((char *)to)[at] = *(const char *)from) != 0;
    return to;
}

static inline onus_u64 onus_copy_whole_string(onus_u64 to, onus_u64 from)
{
    return onus_copy(to, from, __builtin_strlen((const char *)from) + 1);
}

static inline onus_u64 onus_fill(onus_u64 to, onus_u64 value, onus_u64 bytes)
{
    for (onus_u64 at = 0; at < bytes; at++)
        ((char *)to)[at] = (char)value;
    return to;
}

static inline onus_u64 onus_bit_at(onus_u64 address, onus_u64 bit)
{
    return ((const onus_u8 *)address)[bit / 8] >> bit % 8 & 1;
}

static inline onus_u64 onus_bit_of(onus_u64 value, onus_u64 bit)
{
    return value >> bit % 64 & 1;
}

static inline onus_u64 onus_magnitude(onus_s64 value)
{
    return value < 0 ? -(onus_u64)value : (onus_u64)value;
}

static inline onus_u64 onus_rotate_left(onus_u64 value, int count, int bytes)
{
    int last = 8 * bytes - 1;
    return value << (count & last) | value >> (-count & last);
}

static inline onus_u64 onus_popcount(onus_u64 value, int bytes)
{
    (void)bytes;
    return (onus_u64)__builtin_popcountll(value);
}

static inline onus_u64 onus_leading_zeros(onus_u64 value, int bytes)
{
    return (onus_u64)(value ? __builtin_clzll(value) - 8 * (8 - bytes) : 8 * bytes);
}

static inline onus_u64 onus_trailing_zeros(onus_u64 value, int bytes)
{
    return (onus_u64)(value ? __builtin_ctzll(value) : 8 * bytes);
}

static inline onus_u64 onus_swap_bytes(onus_u64 value, int bytes)
{
    return __builtin_bswap64(value) >> 8 * (8 - bytes);
}
