//! Layouts and prototypes against gdb's, for each way in which compilers and packagers store debug information.

use crate::support::*;
use crate::writer_support::peer;

const C_HEADER: &str = "typedef unsigned long long big;
enum mode { OFF, ON };
enum sign { DOWN = -1, UP = 1 };
struct bits { unsigned char a; unsigned b:3, :2, c:7; long long d:40; };
typedef struct { union { int fd; void *handle; }; struct { short x[3][2], y; } at; } plain;
struct peer { const big load; enum mode mode; struct bits flags; plain inner; _Bool up; long double wide; char rest[]; };
";
const C: &str = "struct peer kept;
big weigh(unsigned char n, enum mode m, enum sign s, const struct peer *p) { return n + m + s + p->load; }
double mix(float a, short b, double c, _Bool d) { return a + b + c + d; }
void nothing(void) { kept.up = 1; }
";

const CPP_HEADER: &str = "struct Base { virtual ~Base(); long id; long flags; };
struct Left { int left; static int count; };
namespace net {
enum class Small : unsigned char { A };
template <class T> struct Box { T value; struct Inner { T twice[2]; } inner; };
struct Conn : Base, Left {
    struct Later;
    Base peer; void (Conn::*on_read)(); int Conn::*which; decltype(nullptr) none; Small small; Box<short> box; int &ref;
    int send(char c, Small s) const;
    Conn(int &r);
};
struct Conn::Later { char a; Left b; };
}
";
const CPP: &str = "net::Conn::Conn(int &r) : ref(r) {}
net::Conn::Later later;
int net::Conn::send(char c, Small s) const { return c + (int)s + id; }
template <class... A> long sum(short first, A... rest) { return (first + ... + rest); }
template long sum<int, unsigned char>(short, int, unsigned char);
";

/// The name, first bit and width of each member, as onus reads them.
fn layout_by_onus(desk: &Desk, file: &str, ty: &str) -> Value {
    let entry = desk.json(&format!("layout add {file} --type {ty}"), 0)["entries"][0].take();
    let member = |field: &Value| {
        let bits = |exact: &str, bytes: &str| {
            field[exact]
                .as_u64()
                .unwrap_or(field[bytes].as_u64().unwrap() * 8)
        };
        json!([
            field["name"],
            bits("bit_offset", "offset"),
            bits("bit_size", "size")
        ])
    };
    json!({"size": entry["layout"]["size"], "members": list(&entry["layout"]["fields"]).iter().map(member).collect::<Vec<_>>()})
}

/// The result's type and then each parameter's, from the prototype that `check init` takes from the debug information.
fn prototype_by_onus(desk: &Desk, file: &str, symbol: &str) -> Value {
    let claims = desk
        .onus(&format!("check --init {file} {symbol}"))
        .exits(0)
        .says("from the debug information")
        .stdout;
    let written = claims
        .lines()
        .find_map(|line| line.strip_prefix("prototype = "))
        .unwrap()
        .split('"')
        .nth(1)
        .unwrap();
    let parts = written
        .trim_end_matches(')')
        .split(['(', ','])
        .filter(|part| *part != "void");
    json!(
        parts
            .map(|part| if part.contains('*') {
                "pointer"
            } else {
                part.split_whitespace().next().unwrap()
            })
            .collect::<Vec<_>>()
    )
}

/// Each way to store debug information: the compiler's flags, and what is done to `t.so` and its sibling `u.so` afterwards.
const STORAGES: [(&str, &str); 11] = [
    ("-gdwarf-4", ""),
    ("-gdwarf-5 -O2", ""),
    ("-gdwarf-4 -gsplit-dwarf", ""),
    ("-gdwarf-5 -gsplit-dwarf -O2", ""),
    (
        "-gdwarf-4 -gsplit-dwarf -fdebug-types-section",
        "llvm-dwp *.dwo -o t.so.dwp && rm *.dwo",
    ),
    ("-gdwarf-4 -fdebug-types-section -O2", ""),
    ("-gdwarf-5 -fdebug-types-section", ""),
    ("-gdwarf-5 -fdebug-types-section -gsplit-dwarf", ""),
    ("-gdwarf-4 -O2", "dwz -m shared.debug t.so u.so"),
    ("-gdwarf-4", "dwz -5 -m shared.debug t.so u.so"),
    (
        "-gdwarf-4 -gz",
        "objcopy --only-keep-debug t.so t.dbg && objcopy -S --add-gnu-debuglink=t.dbg t.so",
    ),
];

#[track_caller]
fn check(compiler: &str, [header, first, second]: [&str; 3], types: &str, functions: &str) {
    let desk = Desk::new();
    let ending = if compiler.ends_with("++") { "cc" } else { "c" };
    desk.write("t.h", header);
    for (name, text) in [("a", first), ("b", second)] {
        desk.write(
            &format!("{name}.{ending}"),
            format!("#include \"t.h\"\n{text}"),
        );
    }
    let standard = if ending == "cc" { "-std=c++17" } else { "" };
    let build = |flags: &str, afterwards: &str| {
        let compile = format!("{compiler} {standard} {flags} -fPIC -c a.{ending} b.{ending}");
        desk.tool(&format!(
            "sh -c 'rm -f *.dw? *.debug && {compile} && {compiler} -shared a.o b.o -o t.so && cp t.so u.so'"
        ));
        desk.tool(&format!("sh -c 'true; {afterwards}'"));
    };
    let by_gdb = || -> Value {
        let asked = [format!("TYPES={types}"), format!("FUNCTIONS={functions}")];
        Ran::of(desk.command("env").args(asked).args([
            "gdb",
            "-nx",
            "-batch",
            "-x",
            &peer("gdb_types.py"),
            "t.so",
        ]))
        .exits(0)
        .json()
    };
    for (flags, afterwards) in STORAGES {
        // How it is stored changes no answer, and gdb 13 does not read all of these forms, so it gets the plain one.
        let plain: Vec<_> = flags
            .split(' ')
            .filter(|flag| flag.starts_with("-gdwarf") || flag.starts_with("-O"))
            .collect();
        build(&plain.join(" "), "");
        let expected = by_gdb();
        build(flags, afterwards);
        let found = json!({
            "types": types.split(' ').map(|ty| layout_by_onus(&desk, "t.so", ty)).collect::<Vec<_>>(),
            "functions": functions.split(' ').map(|symbol| prototype_by_onus(&desk, "t.so", symbol)).collect::<Vec<_>>(),
        });
        assert_eq!(
            found.to_string(),
            expected.to_string(),
            "{compiler} {flags}; {afterwards}"
        );
    }
}

fn check_c(compiler: &str) {
    check(
        compiler,
        [C_HEADER, C, "plain other;"],
        "peer plain",
        "weigh mix nothing",
    );
}

fn check_cpp(compiler: &str) {
    // gdb drops the parameter packs that GCC writes, so it can answer for those of Clang only.
    let with_pack = if compiler == "clang++" {
        " _Z3sumIJihEElsDpT_"
    } else {
        ""
    };
    let functions = &format!("_ZNK3net4Conn4sendEcNS_5SmallE _ZN3net4ConnC2ERi{with_pack}");
    check(
        compiler,
        [CPP_HEADER, CPP, "Base::~Base() {}"],
        "net::Conn net::Conn::Later",
        functions,
    );
}

#[test]
fn gdb_agrees_on_c_from_gcc() {
    check_c("gcc");
}

#[test]
fn gdb_agrees_on_c_from_clang() {
    check_c("clang");
}

#[test]
fn gdb_agrees_on_cpp_from_gcc() {
    check_cpp("g++");
}

#[test]
fn gdb_agrees_on_cpp_from_clang() {
    check_cpp("clang++");
}
