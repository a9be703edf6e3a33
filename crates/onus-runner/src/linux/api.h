/* What a claim's C may use, and what the generated code around it needs. */
#include <errno.h>
#include <stddef.h>
#include <stdint.h>

/* `Kind` in transcript.rs has the same order. */
enum onus_kind { ONUS_SIGNED, ONUS_UNSIGNED, ONUS_FLOAT, ONUS_DOUBLE, ONUS_BYTES, ONUS_STRUCT, ONUS_TEXT, ONUS_PLACE, ONUS_OPAQUE, ONUS_POINTER, ONUS_STRING };
enum onus_label { ONUS_RESULT, ONUS_CALLS, ONUS_SETUP_BUFFER };

void onus_side(int is_target, void *function);
uint64_t onus_number(void);
void *onus_items(int label, enum onus_kind kind, size_t size, size_t terminator, size_t *count);
void *onus_allocate(int label, enum onus_kind kind, size_t bytes);
void onus_enter(void);
void onus_leave(void);
void onus_finish(void);
void onus_emit(int label, enum onus_kind kind, const void *bytes, size_t length);
void onus_emit_buffers(void);
void onus_emit_calls(void);

/* Adds a line to the calls that a claim compares. */
void onus_log(const char *format, ...);
/* Zeroed bytes that end at a guard page, and are compared afterwards. */
#define onus_buffer(bytes) onus_allocate(ONUS_SETUP_BUFFER, ONUS_STRUCT, bytes)

#define ONUS_KIND(value)                                                                                               \
    _Generic(value, float: ONUS_FLOAT, double: ONUS_DOUBLE, char *: ONUS_STRING, const char *: ONUS_STRING,            \
             char: ONUS_SIGNED, signed char: ONUS_SIGNED, short: ONUS_SIGNED, int: ONUS_SIGNED, long: ONUS_SIGNED,     \
             long long: ONUS_SIGNED,                                                                                   \
             default: __builtin_classify_type(value) == 5 ? ONUS_POINTER                                               \
                      : __builtin_classify_type(value) < 5 && sizeof(value) <= 8 ? ONUS_UNSIGNED : ONUS_STRUCT)
#define ONUS_ITEM_KIND(type) _Generic((type *)0, float *: ONUS_FLOAT, double *: ONUS_DOUBLE, default: ONUS_BYTES)

/* Padding holds whatever a copy left there. */
#if defined __has_builtin
#if __has_builtin(__builtin_clear_padding)
#define ONUS_CLEAR_PADDING(pointer) __builtin_clear_padding(pointer)
#endif
#endif
#ifndef ONUS_CLEAR_PADDING
#define ONUS_CLEAR_PADDING(pointer) (void)0
#endif

#define ONUS_EMIT(label, ...)                                                                                          \
    do {                                                                                                               \
        errno = onus_errno;                                                                                            \
        __auto_type onus_value = ((void)0, (__VA_ARGS__));                                                             \
        ONUS_CLEAR_PADDING(&onus_value);                                                                               \
        onus_emit(label, ONUS_KIND(onus_value), &onus_value, sizeof onus_value);                                       \
    } while (0)
#define ONUS_OR_ZERO(call) __builtin_choose_expr(__builtin_types_compatible_p(__typeof__(call), void), ((call), 0), (call))
#define ONUS_REAL(type, bits) ((union { uint64_t from; type to; }){bits}).to
