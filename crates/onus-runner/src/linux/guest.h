/* What the harness does for code of another system: it notes the shims that are reached, and ends a run that needs what is
 * not here. Such a run shows nothing about the function. */

static void *own_library(const char *name)
{
    char path[TEXT + 32];
    snprintf(path, sizeof path, "%s/%s", job->tools, name);
    return dlopen(path, RTLD_NOW | RTLD_GLOBAL);
}

enum { STARTING_UP = 1, IN_THE_RUN };
EXPORTED int onus_stage = STARTING_UP;

static void end_start_up(void)
{
    job->starting_shims_length = job->shims_length;
    onus_stage = IN_THE_RUN;
}

EXPORTED void onus_note_shim(const char *name)
{
    size_t length = strlen(name) + 1;
    if (job->shims_length + length <= LOADED) {
        memcpy(job->shims + job->shims_length, name, length);
        job->shims_length += length;
    }
}

/* `what` completes the sentence "it reached …". */
EXPORTED _Noreturn void onus_lack(const char *format, const char *what)
{
    snprintf(job->text, TEXT, format, what);
    job->has_lacked = 1;
    _exit(127);
}

/* Windows and macOS map a page of facts about the machine into every process. */
static int is_in_system_page(uint64_t address)
{
#if defined FOR_WINDOWS
    return address >> 12 == 0x7ffe0;
#elif defined FOR_APPLE
    return address >> 16 == 0x7fffffe0 || address >> 16 == 0xfffff;
#else
    return (void)address, 0;
#endif
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    uintptr_t place = PLACE_OF((ucontext_t *)context);
    Dl_info found;
    if (number == SIGILL) {
        uint32_t code = 0;
        char shown[16];
        memcpy(&code, CODE_AT(place), BREAKPOINT_BYTES(place) == 4 ? 4 : 2);
        snprintf(shown, sizeof shown, "%#x", code);
        if (!IS_TRAP(code, place))
            onus_lack("an instruction that this processor or emulator lacks (%s)", shown);
    } else if (is_in_system_page((uintptr_t)info->si_addr)) {
        onus_lack("%s, which is not here", "the page that its system shares with every process");
    } else if (dladdr(info->si_addr, &found) && found.dli_sname && strstr(found.dli_fname, "/missing.so")) {
        int is_marked = strncmp(found.dli_sname, SHIM_PREFIX, sizeof SHIM_PREFIX - 1) == 0;
        onus_lack("the import `%s`, which has no shim and is in no library beside the target", found.dli_sname + (is_marked ? sizeof SHIM_PREFIX - 1 : 0));
    }
    /* The instruction runs again, and then ends the process as it would have. */
    signal(number, SIG_DFL);
}

/* The loader takes the first definition of a name. So the claim's own C, which is loaded already, comes before the shims, and
 * those before `missing.so`, where each import is an address that cannot be touched. */
static void prepare_for_guest(void)
{
    static char stack[1 << 16];
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    if (!own_library("shims.so") || !own_library("missing.so"))
        give_up(dlerror());
}
