/* What macOS and Android have beyond ISO C. Their `long` is that of Linux. */

READS_NUMBER(long, strtol) READS_NUMBER(unsigned long, strtoul)
SAME(labs) SAME(atoi) SAME(atol) SAME(bzero) SAME(bcmp) SAME(stpcpy) SAME(strndup) SAME(strtok_r) SAME(strsep)
SAME(strcasecmp) SAME(strncasecmp) SAME(memmem) SAME(posix_memalign) SAME(aligned_alloc) SAME(time) SAME(getpid) SAME(getpagesize)
SAME(sched_yield) SAME(wcslen)
SHIM(ssize_t, write, (int file, const void *bytes, size_t count), return write(our_descriptor(file), bytes, count))
SAME_AS(arc4random_buf, fill_randomly)
SHIM(uint32_t, arc4random, (void), uint32_t number; fill_randomly(&number, sizeof number); return number)
SHIM(int, getentropy, (void *to, size_t bytes), fill_randomly(to, bytes); return 0)

/* Many libraries seed themselves from this device. It is the only file that can be opened. */
#define RANDOM_DEVICE 3
static void check_is_random(int is_random)
{
    if (!is_random)
        onus_lack("%s, which is not here", "a file other than /dev/urandom");
}
SHIM(int, open, (const char *path), check_is_random(!strcmp(path, "/dev/urandom") || !strcmp(path, "/dev/random")); return RANDOM_DEVICE)
SHIM(ssize_t, read, (int file, void *to, size_t bytes), check_is_random(file == RANDOM_DEVICE); fill_randomly(to, bytes); return (ssize_t)bytes)
SHIM(int, close, (int file), check_is_random(file == RANDOM_DEVICE); return 0)

SHIM(int, __cxa_atexit, (void), return 0)

/* C++'s `new` and `delete`, and the guards of its static variables. */
SAME_AS(_Znwm, malloc) SAME_AS(_Znam, malloc) SAME_AS(_ZdlPv, free) SAME_AS(_ZdaPv, free) SAME_AS(_ZdlPvm, free)
SHIM(int, __cxa_guard_acquire, (const char *guard), return !*guard)
SHIM(void, __cxa_guard_release, (char *guard), *guard = 1)

#define CLASS(name) SHIM(int, name, (int letter), return letter >= 0 && letter < 128 && name(letter))
CLASS(isalpha) CLASS(isalnum) CLASS(isdigit) CLASS(isxdigit) CLASS(isspace) CLASS(isupper) CLASS(islower) CLASS(ispunct)
CLASS(isprint) CLASS(isgraph) CLASS(iscntrl) CLASS(isblank)

static size_t copy_within(char *to, const char *from, size_t room)
{
    return (size_t)snprintf(to, room, "%s", from);
}

static size_t append_within(char *to, const char *from, size_t room)
{
    size_t used = strnlen(to, room);
    return used + copy_within(to + used, from, room - used);
}

static size_t checked(size_t bytes, size_t room)
{
    if (bytes > room)
        abort();
    return bytes;
}

SAME_AS(strlcpy, copy_within) SAME_AS(strlcat, append_within)
SHIM(size_t, __strlcpy_chk, (char *to, const char *from, size_t bytes, size_t room), return copy_within(to, from, checked(bytes, room)))
SHIM(size_t, __strlcat_chk, (char *to, const char *from, size_t bytes, size_t room), return append_within(to, from, checked(bytes, room)))
SHIM(void *, __memcpy_chk, (void *to, const void *from, size_t bytes, size_t room), return memcpy(to, from, checked(bytes, room)))
SHIM(void *, __memmove_chk, (void *to, const void *from, size_t bytes, size_t room), return memmove(to, from, checked(bytes, room)))
SHIM(void *, __memset_chk, (void *to, int byte, size_t bytes, size_t room), return memset(to, byte, checked(bytes, room)))
SHIM(char *, __strcpy_chk, (char *to, const char *from, size_t room), return memcpy(to, from, checked(strlen(from) + 1, room)))
SHIM(char *, __strncpy_chk, (char *to, const char *from, size_t bytes, size_t room), return strncpy(to, from, checked(bytes, room)))
SHIM(char *, __strcat_chk, (char *to, const char *from, size_t room), checked(strlen(to) + strlen(from) + 1, room); return strcat(to, from))
SHIM(int, __snprintf_chk, (char *out, size_t bytes, int flag, size_t room, const char *format, ...), START(list, format);
     return vsnprintf(out, checked(bytes, room), our_format(format, list), list))
SHIM(int, __vsnprintf_chk, (char *out, size_t bytes, int flag, size_t room, const char *format, their_list given), TAKE(list, given);
     return vsnprintf(out, checked(bytes, room), our_format(format, list), list))
SHIM(int, __sprintf_chk, (char *out, int flag, size_t room, const char *format, ...), START(list, format);
     return (int)checked((size_t)vsprintf(out, our_format(format, list), list) + 1, room) - 1)

/* Each fits into the system's own type, and reads rightly what its static initialisers put there. */
#ifdef FOR_APPLE
enum { RECURSIVE_KIND = 2, RECURSIVE_MARK = 0x32aaaba2, PLAIN_MARK = 0x32aaaba7, BUSY = 16 };
struct mutex { long mark; int depth; };
struct once { long mark; int is_done; };
#else
enum { RECURSIVE_KIND = 1, RECURSIVE_MARK = 1, PLAIN_MARK = 0, BUSY = EBUSY };
struct mutex { unsigned short depth : 14, mark : 2; };
struct once { int is_done; };
#endif

static int try_to_lock(struct mutex *mutex)
{
    if (mutex->depth && mutex->mark != RECURSIVE_MARK)
        return BUSY;
    mutex->depth++;
    return 0;
}

SHIM(int, pthread_mutexattr_init, (int *kind), return *kind = 0)
SHIM(int, pthread_mutexattr_settype, (int *kind, int wanted), *kind = wanted; return 0)
SHIM(int, pthread_mutexattr_destroy, (int *kind), return 0)
SHIM(int, pthread_mutex_init, (struct mutex *mutex, const int *kind), mutex->mark = kind && *kind == RECURSIVE_KIND ? RECURSIVE_MARK : PLAIN_MARK;
     return mutex->depth = 0)
SHIM(int, pthread_mutex_destroy, (struct mutex *mutex), return mutex->depth ? BUSY : 0)
SAME_AS(pthread_mutex_trylock, try_to_lock)
/* With one thread, a lock that is held stays so. */
SHIM(int, pthread_mutex_lock, (struct mutex *mutex), while (try_to_lock(mutex)) pause(); return 0)
SHIM(int, pthread_mutex_unlock, (struct mutex *mutex), if (!mutex->depth) return EPERM; mutex->depth--; return 0)
SHIM(int, pthread_once, (struct once *once, void (*function)(void)), if (!once->is_done) once->is_done = 1, function(); return 0)

static const void *specifics[512];
static size_t key_count;
#ifdef FOR_APPLE
typedef unsigned long key;
#else
typedef unsigned key;
#endif
SHIM(int, pthread_key_create, (key *made), *made = (key)checked(++key_count, sizeof specifics / sizeof *specifics - 1); return 0)
SHIM(const void *, pthread_getspecific, (key made), return specifics[checked(made, key_count)])
SHIM(int, pthread_setspecific, (key made, const void *value), specifics[checked(made, key_count)] = value; return 0)
SHIM(void *, pthread_self, (void), return specifics)
