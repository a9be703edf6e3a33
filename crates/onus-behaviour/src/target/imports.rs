//! What is known of the functions that a target imports from the C library.

use onus_core::regex;

/// It computes from its arguments and the memory behind them, and so can really run on made-up inputs.
pub fn is_pure(name: &str) -> bool {
    let known = regex!(
        r"(?x)^(__)?(
            mem(cpy|move|set|cmp|chr|rchr|pcpy) | bcmp | (explicit_)?bzero | st[rp]n?(cpy|cat) | strn?(case)?cmp | strn?len
          | strr?chr(nul)? | strstr | strc?spn | strpbrk | l{0,2}abs | to(low|upp)er | is(al(num|pha)|x?digit|space|(low|upp)er|print|punct)
          | ctype_(b|tolower|toupper)_loc | errno_location | _tlv_bootstrap | maskrune | chkstk_darwin | memset_pattern\d+ | u?(div|mod)[dt]i3 |
 aeabi_(mem|u?[il]div|[fd]2)\w* | tls_get_addr | ffsl{0,2} | [hn]to[nh][sl]
          | (a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|floor|ceil|l{0,2}round|trunc|l{0,2}rint|nearbyint
            |fmod|fm(in|ax)|fabs|ldexp|frexp|modf|copysign)f?
        )(_chk)?$"
    );
    known.is_match(name) || gives_errno(name)
}

/// It formats or prints. Two builds call different ones for the same text, so between builds these really run.
pub fn is_output(name: &str) -> bool {
    regex!(r"^(__|_IO_)?(stdio_common_v[fs]printf|acrt_iob_func|v?(f|s|sn)?printf|f?puts|f?putc|putchar|fwrite|fflush|ato(i|l|ll|f)|(isoc23_)?strto(u?ll?|d|f))(_chk|_unlocked)?$").is_match(name)
}

/// It ends the process because of a fault, so a run that calls it has crashed.
pub fn is_crash(name: &str) -> bool {
    ["__stack_chk_fail", "__chk_fail", "__fortify_fail"].contains(&name)
}

pub fn never_returns(name: &str) -> bool {
    let known = regex!(
        r"^(abort|_?exit|_Exit|__assert(_perror)?_fail|__assert_rtn|ExitProcess|_CxxThrowException|v?errx?|_*(sig)?longjmp(_chk)?|pthread_exit|__cxa_(re)?throw|_Unwind_Resume|_ZSt\d+(__throw_|terminate).*)$"
    );
    is_crash(name) || known.is_match(name)
}

pub fn gives_errno(name: &str) -> bool {
    ["__errno_location", "__error", "_errno"].contains(&name)
}

/// Whether it is of Windows's C runtime, whose functions leave their arguments on the stack.
pub fn is_c_library(library: &str) -> bool {
    regex!(r"(?i)^(api-ms-win-crt-|ucrtbase|vcruntime|msvcr)").is_match(library)
}

pub fn allocates(name: &str) -> bool {
    [
        "malloc",
        "calloc",
        "realloc",
        "aligned_alloc",
        "strdup",
        "strndup",
        "_Znwm",
        "_Znam",
    ]
    .contains(&name)
}

/// The sizes of its first integer parameters, and whether those are all that it has.
pub fn parameters(name: &str) -> (&'static [u8], bool) {
    match name {
        "abort"
        | "__stack_chk_fail"
        | "__errno_location"
        | "__error"
        | "_errno"
        | "__ctype_b_loc"
        | "__ctype_tolower_loc"
        | "__ctype_toupper_loc"
        | "getpid"
        | "rand" => (&[], true),
        "exit" | "_exit" | "close" | "strerror" | "putchar" | "tolower" | "toupper" | "abs" => {
            (&[4], true)
        }
        "malloc" | "free" | "strlen" | "strdup" | "puts" | "getenv" | "fclose" | "fflush"
        | "atoi" | "_Znwm" | "_Znam" | "_ZdlPv" | "_ZdaPv" => (&[8], true),
        "calloc" | "realloc" | "strcmp" | "strcpy" | "strcat" | "strstr" | "fopen" | "fopen64"
        | "fputs" => (&[8, 8], true),
        "strchr" | "strrchr" => (&[8, 4], true),
        "fputc" | "putc" => (&[4, 8], true),
        "memcpy" | "memmove" | "memcmp" | "strncmp" | "strncpy" => (&[8, 8, 8], true),
        "memset" | "memchr" => (&[8, 4, 8], true),
        "read" | "write" => (&[4, 8, 8], true),
        "lseek" | "lseek64" => (&[4, 8, 4], true),
        "fread" | "fwrite" => (&[8, 8, 8, 8], true),
        "printf" => (&[8], false),
        "open" | "open64" => (&[8, 4], false),
        "fprintf" | "sprintf" => (&[8, 8], false),
        _ => (&[], false),
    }
}

/// It is a variable, or a name that the loader may leave undefined, and so no function that a stand-in could replace.
pub fn is_data(name: &str) -> bool {
    regex!(r"^(std(in|out|err)|opt(arg|ind|err|opt)|_*environ|__std(in|out|err)p|__stack_chk_guard|_DefaultRuneLocale|_iob|__mb_cur_max|program_invocation_\w+|__progname\w*|_ITM_\w+|__gmon_start__|_ZT[VIS]\w+|_ZSt4c\w+)$").is_match(name)
}

pub fn prints(name: &str) -> bool {
    regex!(r"^(__|_IO_)?(stdio_common_vfprintf|_write|WriteFile|v?[fd]?printf|f?puts|f?putc|putchar|fwrite|write|perror|_ZNSo.*|_ZSt16__ostream_insert.*)(_chk|_unlocked)?$").is_match(name)
}

pub fn has_format(name: &str) -> bool {
    regex!(r"^(__)?(f|d|s|sn|as)?printf(_chk)?$|^(__)?syslog(_chk)?$").is_match(name)
}
