//! Says whether a commit is a security fix, and why. A pure function of the commit.

use onus_core::{regex, words};
use onus_git::Commit;

use crate::source::{is_documentation, is_test};

words! {
    pub enum Class { Security = "security", Fix = "fix", None = "none" }
}

words! {
    /// euthyna's names for where the reason was found, and one more.
    pub enum Basis { Message = "message", DeletedLine = "deleted-line", Diff = "diff", Listed = "listed", None = "none" }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Classification {
    pub class: Class,
    pub basis: Basis,
    pub why: String,
}

impl Classification {
    pub fn security(basis: Basis, why: String) -> Self {
        Self {
            class: Class::Security,
            basis,
            why,
        }
    }
}

/// In a larger commit, one phrase says little about most of its lines.
const MOST_FILES_FOR_BODY: usize = 12;
const MOST_FILES_FOR_SUBJECT: usize = 60;

pub fn advisory_id(text: &str) -> Option<&str> {
    let ids = regex!(
        r"(?i)\b(CVE[- ]\d{4}-\d+|CAN-\d{4}-\d{4}|GHSA(-[0-9a-z]{4}){3}|(RUSTSEC|PYSEC|OSV)-\d{4}-\d+|VU#\d+)"
    );
    ids.find(text).map(|found| found.as_str())
}

/// Wording that names a weakness wherever it stands.
fn weakness(text: &str) -> Option<&str> {
    let weaknesses = regex!(
        r"(?ix)\b(
        vulnerab\w+|exploit(s|ed|able)?|attackers?|malicious\w*|remote\ code|arbitrary\ (code|command|file)s?
        |security[\ -](fix|flaw|issue|problem|bug|hole|risk|advisor|patch|concern|implication|reason)\w*
        |(buffer|heap|stack|integer|signed|unsigned|size|length)[\ -](based\ )?(buffer\ )?(over|under)[\ -]?(flow|run|read|write)\w*
        |overflow(s|ing|ed)?\ (a|the|its|of\ the)\ (\w+\ )?(buffer|array|stack|heap)|over-?read\w*
        |out[\ -]of[\ -]bounds?|oob\ (read|write|access)|(read|writ)\w*\ (\w+\ ){0,3}(past|beyond|outside)\ (of\ )?(the\ )?(end|buffer|bounds|allocat\w+)
        |use[\ -]after[\ -]free|uaf|double[\ -]free\w*|dangling\ pointer|(memory|heap|stack)\ corruption|type\ confusion
        |null[\ -](pointer[\ -]|ptr[\ -])?deref\w*|deref\w*\ (of\ )?(a\ )?null|format[\ -]string\ (bug|attack)
        |xss|csrf|ssrf|xxe|redos|cross[\ -]site|open\ redirects?|prototype\ pollution|(request|http)\ smuggling|response\ splitting
        |(sql|command|shell|code|header|crlf|ldap|template|html|argument|log)\ injections?|(path|directory)\ traversal|zip\ slip
        |denial[\ -]of[\ -]service|privilege\ escalation|escalat\w+\ (of\ )?privileges?|(auth\w*|sandbox|security)\ (bypass|escape)
        |(timing|side[\ -]channel|replay|downgrade|dos)\ (attack|leak|oracle)s?|side[\ -]channels?|man[\ -]in[\ -]the[\ -]middle|toctou|hijack\w*
        |async[\ -]signal[\ -](un)?safe\w*|signal[\ -](handler\ )?race|(un)?safe(ly)?\s+(\w+\s+){0,4}signal\ handlers?
        |info(rmation)?\ (leak|disclosure)\w*|leak\w*\ (of\ )?(the\ )?(credential|password|secret|token|private\ key)s?|(credential|password|secret)s?\ leak\w*
        )\b|漏洞"
    );
    weaknesses.find(text).map(|found| found.as_str())
}

/// Wording that marks a fix only in the subject.
fn guard(subject: &str) -> Option<&str> {
    let guards = regex!(
        r"(?ix)^\W*(sec|security)\s*[:\]/(!-]|\(security\)|\[security\]|^\W*security\ |\bfor\ security\b|\b(?-i:RCE|SQLi|DoS|OOB)\b|^merge\ commit\ from\ fork|\bvuln\b|安全
        |\bharden(s|ed|ing)?\b|\bsaniti[sz](e|es|ed|ing|ation)\b|\bbounds?[\ -]check\w*
        |\b(fix|prevent|avoid|block|stop|reject|guard)\w*\ (\w+\ ){0,3}(overflow|underflow|overrun|injection|traversal|bypass|unauthori[sz]ed|unauthenticated|spoof\w*)s?\b
        |\b(add|missing|enforce|require|restore|fix)\w*\ (\w+\ ){0,2}(auth|authori[sz]ation|authentication|permission|privilege|access[\ -]control|security)s?\ check\w*
        |\b(enforce|require|check)s?\ (user\ )?(auth|authori[sz]ation|authentication|permissions?|access\ control)\ (before|for|on|in|to)\b"
    );
    guards.find(subject).map(|found| found.as_str().trim())
}

/// Whether the commit only talks about a fix, tests one, undoes one or takes one from a dependency.
pub fn is_bystander(commit: &Commit) -> bool {
    let chore = regex!(
        r"(?ix)^\W*((docs?|tests?|ci|changes|changelog|readme|deps|build\(deps\S*|chore\(deps\S*)\s*[:(]|revert\b|merge\ (branch|pull|remote|tag)
        |(security\W+|fix\W+)?bump\ .*\d\.\d|(prepare\ )?(release|version)\ v?[\d.]+$|v?\d+\.\d+\S*$|(fix\w*\ )?(a\ )?(typo|spelling)s?\b)"
    );
    let is_upkeep = regex!(
        r"(^|/)(\.github/|\.gitignore$|package(-lock)?\.json$|requirements[^/]*(\.txt|/)|go\.(mod|sum)$|[\w-]+[.-]lock(\.yaml)?$)"
    );
    let is_product =
        |path: &String| !is_documentation(path) && !is_test(path) && !is_upkeep.is_match(path);
    // GitHub gives this subject to the fix that was made in an advisory's private fork.
    let is_from_advisory = regex!(r"(?i)^merge pull request from GHSA-").is_match(&commit.subject);
    (chore.is_match(&commit.subject) && !is_from_advisory)
        || (!commit.files.is_empty() && !commit.files.iter().any(is_product))
}

/// Whether the commit says that it only changes how the code looks.
pub fn is_cosmetic(commit: &Commit) -> bool {
    regex!(r"(?i)\b(re-?format\w*|formatting|clang-format|rustfmt|gofmt|cargo fmt|prettier|(run|apply) black|re-?indent\w*|indent(ation)?|whitespace|cod(e|ing) style|eslint|lint(ing|er)?|re-?wrap\w*)\b|^(style|format)\b")
        .is_match(&commit.subject)
}

pub fn classify(commit: &Commit) -> Classification {
    let subject = commit
        .subject
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let is_credit = |line: &&str| regex!(r"(?i)^\s*[a-z-]+-by:").is_match(line);
    let body = commit
        .body
        .lines()
        .filter(|line| !is_credit(line))
        .flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ");
    let whole = format!("{subject} {body}");
    let denies = regex!(
        r"(?i)\b(not|no|non|isn't)[ -](an? )?(known |real |actual )?(security (issue|bug|problem|risk|impact|implication|fix|relevan|vuln|concern)|exploitable|vulnerab)|false positive"
    )
    .is_match(&whole);
    let trailer =
        regex!(r"(?im)^\s*(security(-\w+)?|advisory|vulnerability|cve(-id)?):[ \t]*(\S.*)$")
            .captures(&commit.body)
            .filter(|found| !regex!(r"(?i)^(no|none|n/a|false)\b").is_match(&found[4]));
    let files = commit
        .files
        .iter()
        .filter(|path| !is_test(path) && !is_documentation(path))
        .count();
    let worded = |place: &str, found: Option<&str>, most: usize| {
        found
            .filter(|_| !denies && files <= most)
            .map(|words| format!("its {place} says \"{words}\""))
    };
    let why = (advisory_id(&whole).map(|id| format!("its message names {id}")))
        .or_else(|| trailer.map(|found| format!("it has the trailer \"{}\"", found[0].trim())))
        .or_else(|| {
            worded(
                "subject",
                weakness(&subject).or_else(|| guard(&subject)),
                MOST_FILES_FOR_SUBJECT,
            )
        })
        .or_else(|| worded("message", weakness(&body), MOST_FILES_FOR_BODY));
    let mends =
        regex!(r"(?i)^\W*(fix|bugfix|hotfix|patch)\b|\b(fixes|fixed|fixing|patches|revert\w*)\b")
            .find(&subject);
    match (why.filter(|_| !is_bystander(commit)), mends) {
        (Some(why), _) => Classification::security(Basis::Message, why),
        (None, Some(word)) => Classification {
            class: Class::Fix,
            basis: Basis::Message,
            why: format!("its subject says \"{}\"", word.as_str()),
        },
        (None, None) => Classification {
            class: Class::None,
            basis: Basis::None,
            why: String::new(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(message: &str, file: &str) -> Class {
        let (subject, body) = message.split_once('\n').unwrap_or((message, ""));
        let (id, files) = ("a".repeat(40).parse().unwrap(), vec![file.to_owned()]);
        classify(&Commit {
            id,
            author: String::new(),
            date: String::new(),
            subject: subject.into(),
            body: body.into(),
            files,
        })
        .class
    }

    #[test]
    fn fixes_are_told_from_talk_of_fixes() {
        for message in [
            "cookies: match whole hosts\nCVE-2014-3613",
            "Limit the field\nThere could be a buffer\noverflow.",
            "Check the token\nSecurity: yes",
            "security: reject long names",
            "Escape the title (GHSA-abcd-1234-wxyz)",
            "Add missing permission check",
            "Bump buffer size to fix CVE-2024-1234",
            "Fix XSS: there was no security check",
            "Fix RCE in loader",
            "Merge pull request from GHSA-abcd-1234-wxyz",
        ] {
            assert_eq!(class(message, "lib/a.c"), Class::Security, "{message}");
            assert_ne!(class(message, "tests/a.c"), Class::Security, "{message}");
        }
        for message in [
            "Add an auth example",
            "Document the parser\nSecurity: none",
            "Quiet a warning\nCo-authored-by: Security Issues <a@example.invalid>",
            "Widen a counter\nAn integer overflow, but not exploitable.",
            "Revert \"security: reject long names\"",
            "Bump qs to 6.14.2 for CVE-2026-2391",
            "Merge pull request #7 from fork/CVE-2026-2391",
        ] {
            assert_ne!(class(message, "lib/a.c"), Class::Security, "{message}");
        }
    }
}
