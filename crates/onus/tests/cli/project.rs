//! A folder with the files that the manual and the skills speak of.

use crate::support::*;

const LIBRARY: &str = "#include \"include/conn.h\"
unsigned checksum(unsigned n) { return n * 31 + 7; }
int parse_header(struct conn *c, const char *text) {
    int length = 0;
    while (text[length] && text[length] != 0x3a) length += 1 + (text[length] == 0x5c);
    return c->fd > 2 ? length * 0x1357 : -length;
}";

const CLAIMS: &str =
    "target = 'libfoo.so'\n[[claim]]\nid = 'checksum'\ntext = 'it multiplies by 31 and adds 7'
function = 'checksum'\nexpect = 'n * 31 + 7'\nover = { n = '0..=65535' }\n";

/// Its repository is that of the sample reports, where `main` is the commit before the one that undoes a fix.
pub fn project() -> Desk {
    let desk = Desk::with_slots();
    for line in [
        "git checkout -q -b change",
        "git branch -f main base",
        "git tag 8.13.0",
    ] {
        desk.tool(line);
    }
    let advisory = json!({"id": "X-1", "affected": [{"package": {"ecosystem": "PyPI", "name": "six"}, "versions": ["1.0"]}]});
    let files = [
        (
            "include/conn.h",
            "struct conn { long id; int fd; struct { short port; } peer; };".to_owned(),
        ),
        ("foo.c", LIBRARY.to_owned()),
        (
            "more.c",
            "int earlier(int n) { return n * n / 3; }".to_owned(),
        ),
        ("claims.toml", CLAIMS.to_owned()),
        (
            "checksum.c",
            "uint checksum(uint param_1)\n\n{\n  return param_1 * 0x1f + 7;\n}\n".to_owned(),
        ),
        (
            "findings.md",
            std::fs::read_to_string(vector("audit/01-true-positive.md")).unwrap(),
        ),
        (
            "mail.txt",
            "In src/slots.c:16, `read_slot()` reads past its buffer.".to_owned(),
        ),
        (
            "lcov.info",
            "SF:src/slots.c\nDA:16,1\nend_of_record\n".to_owned(),
        ),
        ("requirements.txt", "six==1.16.0\n".to_owned()),
        ("advisories/X-1.json", advisory.to_string()),
        (
            "agent.jsonl",
            json!({"type": "tool_call", "auth": {"sub": "user-1"}}).to_string(),
        ),
        (
            "map.toml",
            "principal = { at = 'auth.sub', filled_by = 'platform' }".to_owned(),
        ),
        (
            "export.c",
            "uint checksum(ushort param_1)\n{\n  return param_1 * 0x1f + 7;\n}\n".to_owned(),
        ),
        (
            "mine.c",
            "unsigned checksum(unsigned long n) { return 32 * n - n + 7; }\n".to_owned(),
        ),
        ("conclusions.md", "checksum returns 224 for 7.".to_owned()),
        (
            "scan.sarif",
            json!({"version": "2.1.0", "runs": [{"results": [{"ruleId": "R1"}]}]}).to_string(),
        ),
        ("token", "a.b.c".to_owned()),
    ];
    files.iter().for_each(|(name, text)| desk.write(name, text));
    let mut heap = [0; 128];
    (heap[8], heap[0x48]) = (3, 4);
    desk.write("heap.bin", heap);
    desk.tool("cc -g -O1 -shared -fPIC foo.c -o libfoo.so");
    desk.tool("cc -g -O1 -shared -fPIC more.c foo.c -o libfoo-2.so");
    for (from, to) in [
        ("libfoo.so", "libfoo-1.so"),
        ("libfoo.so", "v1/libfoo.so"),
        ("libfoo-2.so", "v2/libfoo.so"),
    ] {
        desk.write(to, std::fs::read(desk.path(from)).unwrap());
    }
    desk
}

/// The first instruction of `parse_header` in which `wanted` stands.
pub fn address_in_parse_header(desk: &Desk, wanted: &str) -> String {
    let listing = desk.tool("objdump -M intel --disassemble=parse_header libfoo.so");
    let line = listing
        .lines()
        .find(|line| line.contains(":\t") && line.contains(wanted))
        .unwrap();
    format!("0x{}", line.split(':').next().unwrap().trim())
}
