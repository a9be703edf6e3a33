/* What a claim's C may use, and what the generated code around it needs. */
#include <errno.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* `Kind` in transcript.rs has the same order. */
enum onus_kind { ONUS_SIGNED, ONUS_UNSIGNED, ONUS_FLOAT, ONUS_DOUBLE, ONUS_BYTES, ONUS_STRUCT, ONUS_TEXT, ONUS_PLACE, ONUS_OPAQUE, ONUS_POINTER, ONUS_STRING };
enum onus_label { ONUS_RESULT, ONUS_CALLS, ONUS_SETUP_BUFFER, ONUS_OUTPUT, ONUS_GLOBALS };

/* The runtime, which is built for Linux, puts the target's convention here. */
#ifndef ONUS_SHARED
#define ONUS_SHARED __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif
ONUS_SHARED void onus_side(int is_target, void *function);
ONUS_SHARED uint64_t onus_number(void);
ONUS_SHARED void *onus_items(int label, enum onus_kind kind, size_t size, size_t terminator, size_t *count);
ONUS_SHARED void *onus_allocate(int label, enum onus_kind kind, size_t bytes);
ONUS_SHARED void onus_enter(void);
ONUS_SHARED void onus_leave(void);
ONUS_SHARED void onus_finish(void);
ONUS_SHARED void onus_emit(int label, enum onus_kind kind, const void *bytes, size_t length);
ONUS_SHARED void onus_emit_buffers(void);
ONUS_SHARED void onus_emit_calls(void);
ONUS_SHARED void onus_emit_effects(void);
ONUS_SHARED char *onus_end_of_log(size_t *room);
ONUS_SHARED void onus_extend_log(int length);
ONUS_SHARED int *onus_place_of_errno(void);
#ifdef __cplusplus
}
#endif

/* It is the variable that the shims set. Reading it in this way does not count as reaching one. */
#if defined _WIN32 || defined __APPLE__
#undef errno
#define errno (*onus_place_of_errno())
#endif

/* Adds a line to the calls that a claim compares. */
static inline void onus_log(const char *format, ...)
{
    va_list arguments;
    size_t room;
    int kept = errno;
    char *end = onus_end_of_log(&room);
    va_start(arguments, format);
    onus_extend_log(__builtin_vsnprintf(end, room, format, arguments));
    va_end(arguments);
    errno = kept;
}

/* Zeroed bytes that end at a guard page, and are compared afterwards. */
#define onus_buffer(bytes) onus_allocate(ONUS_SETUP_BUFFER, ONUS_STRUCT, bytes)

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

#ifndef __cplusplus
#define ONUS_KIND(value)                                                                                               \
    _Generic(value, float: ONUS_FLOAT, double: ONUS_DOUBLE, char *: ONUS_STRING, const char *: ONUS_STRING,            \
             char: ONUS_SIGNED, signed char: ONUS_SIGNED, short: ONUS_SIGNED, int: ONUS_SIGNED, long: ONUS_SIGNED,     \
             long long: ONUS_SIGNED, __int128: ONUS_BYTES, unsigned __int128: ONUS_BYTES,                              \
             default: __builtin_classify_type(value) == 5 ? ONUS_POINTER                                               \
                      : __builtin_classify_type(value) < 5 && sizeof(value) <= 8 ? ONUS_UNSIGNED : ONUS_STRUCT)
#define ONUS_ITEM_KIND(type) _Generic((type *)0, float *: ONUS_FLOAT, double *: ONUS_DOUBLE, default: ONUS_BYTES)
#define ONUS_OR_ZERO(call) __builtin_choose_expr(__builtin_types_compatible_p(__typeof__(call), void), ((call), 0), (call))
#define ONUS_REAL(type, bits) ((union { uint64_t from; type to; }){bits}).to
#define ONUS_RESULT_OF(call) __typeof__(ONUS_OR_ZERO(call))
#define ONUS_ZERO {0}
#define ONUS_ARGUMENT __auto_type
#define ONUS_TRY
#define ONUS_CATCH
#else
#include <cxxabi.h>
#include <string>
#include <type_traits>
#include <typeinfo>

template <typename T> constexpr onus_kind onus_kind_of()
{
    return std::is_same_v<T, float> ? ONUS_FLOAT : std::is_same_v<T, double> ? ONUS_DOUBLE
           : std::is_same_v<T, char *> || std::is_same_v<T, const char *> ? ONUS_STRING : std::is_pointer_v<T> ? ONUS_POINTER
           : !std::is_scalar_v<T> ? ONUS_STRUCT : sizeof(T) > 8 ? ONUS_BYTES : std::is_signed_v<T> ? ONUS_SIGNED : ONUS_UNSIGNED;
}

/* An object that owns memory is more than its bytes. */
template <typename T> void onus_emit_value(int label, T value)
{
    if constexpr (std::is_same_v<T, std::string>) {
        onus_emit(label, ONUS_TEXT, value.data(), value.size());
    } else if constexpr (std::is_trivially_copyable_v<T>) {
        ONUS_CLEAR_PADDING(&value);
        onus_emit(label, onus_kind_of<T>(), &value, sizeof value);
    } else {
        onus_emit(label, ONUS_OPAQUE, "", 0);
    }
}

template <typename Call> auto onus_or_zero(Call call)
{
    if constexpr (std::is_void_v<decltype(call())>)
        return call(), 0;
    else
        return call();
}

template <typename T> T onus_real(uint64_t bits)
{
    T real;
    __builtin_memcpy(&real, &bits, sizeof real);
    return real;
}

#define ONUS_THROWS "throws "
static inline const char *onus_describe_exception()
{
    static std::string described;
    char *name = abi::__cxa_demangle(abi::__cxa_current_exception_type()->name(), nullptr, nullptr, nullptr);
    described = std::string(ONUS_THROWS) + (name ? name : "something");
    __builtin_free(name);
    return described.c_str();
}

#undef ONUS_EMIT
#define ONUS_EMIT(label, ...) (errno = onus_errno, onus_emit_value(label, (__VA_ARGS__)))
#define ONUS_ITEM_KIND(type) (std::is_floating_point_v<type> ? onus_kind_of<type>() : ONUS_BYTES)
#define ONUS_OR_ZERO(call) onus_or_zero([&] { return call; })
#define ONUS_REAL(type, bits) onus_real<type>(bits)
#define ONUS_RESULT_OF(call) std::conditional_t<std::is_void_v<decltype(call)>, int, std::decay_t<decltype(call)>>
#define ONUS_ZERO {}
#define ONUS_ARGUMENT auto &&
#define ONUS_TRY try {
#define ONUS_CATCH } catch (...) { onus_thrown = onus_describe_exception(); }
#define __auto_type auto
#define _Bool bool
#endif
