//! Takes secrets out of what is stored.

mod shapes;

use std::borrow::Cow;

use onus_core::json::{Value, json};
use onus_core::{Digest, Error, Result, regex};
use regex::{Captures, Match, Regex};
use serde::Deserialize;

const HIDDEN: &str = "[redacted]";
const SECRET_NAMES: [&str; 13] = [
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "privatekey",
    "authorization",
    "credential",
    "cookie",
    "cardnumber",
];
/// These only mark a place in a list. A page token may be a credential.
const CURSOR_NAMES: [&str; 3] = ["nextpagetoken", "nexttoken", "continuationtoken"];

/// A longer list is data, and no command.
const MOST_WORDS: usize = 64;

fn folded(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return name.into();
    }
    let mut name = name.to_ascii_lowercase();
    name.retain(|letter| letter.is_ascii_alphanumeric());
    name.into()
}

/// A value that goes on past one word may have a secret in it.
fn is_cursor(before: &str, value: &str) -> bool {
    let end = &before[before.floor_char_boundary(before.len().saturating_sub(64))..];
    let mut names =
        end.rsplit(|letter: char| !letter.is_alphanumeric() && !['_', '-'].contains(&letter));
    names
        .find(|name| !name.is_empty())
        .is_some_and(|name| CURSOR_NAMES.contains(&&*folded(name)))
        && regex!(r#"^\\?["']?[A-Za-z0-9_+/.~%-]*=*\\?["'}\]]*$"#).is_match(value)
}

fn is_secret_name(written: &str) -> bool {
    let name = folded(written);
    if CURSOR_NAMES.contains(&&*name) {
        return false;
    }
    let last_word = written.rsplit_once(['_', '.', '-']).unwrap_or_default().1;
    SECRET_NAMES.iter().any(|word| name.contains(word))
        || ["pass", "pin", "auth"]
            .iter()
            .any(|word| last_word.eq_ignore_ascii_case(word))
        || ["auth", "pass", "pin", "cvv", "cvc", "otp", "jwt"].contains(&&*name)
        || (["KEY", "PAT", "PW"].contains(&last_word) && !shapes::is_harmless_name(written))
}

/// Whether it is what stands for a secret member.
pub fn is_hidden(value: &Value) -> bool {
    let is_digest = |digest: &Value| {
        digest
            .as_str()
            .is_some_and(|digest| digest.parse::<Digest>().is_ok())
    };
    value
        .as_object()
        .is_some_and(|members| members.len() == 1 && members.get("redacted").is_some_and(is_digest))
}

/// Rules beyond the built-in ones.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Extra {
    keys: Vec<String>,
    patterns: Vec<String>,
}

#[derive(Default)]
pub struct Rules {
    names: Vec<String>,
    patterns: Vec<Regex>,
    /// `names` before a value in text.
    named: Option<Regex>,
}

/// The rules, and the secrets met so far in one request.
pub struct Scrubber<'a> {
    rules: &'a Rules,
    salt: &'a str,
    known: Vec<String>,
    /// How many members it has hidden.
    pub hidden: usize,
}

impl Rules {
    pub fn new(extra: &Extra) -> Result<Self> {
        let compile = |pattern: &String| {
            Regex::new(pattern)
                .map_err(|error| Error::unreadable(format!("redact.patterns: {error}")))
        };
        let keys = onus_core::text::join(extra.keys.iter().map(|key| regex::escape(key)), "|");
        let named = format!(
            r#"(?i)((?:{keys})\\?["']?[ \t]*[:=][ \t]*)(?:\\?"[^"\n]*"?|'[^'\n]*'?|[^\r\n&,;]+)"#
        );
        Ok(Self {
            named: (!keys.is_empty()).then(|| compile(&named)).transpose()?,
            names: extra.keys.iter().map(|key| folded(key).into()).collect(),
            patterns: extra.patterns.iter().map(compile).collect::<Result<_>>()?,
        })
    }

    /// With no salt, a secret member leaves no digest.
    pub fn scrubber<'a>(&'a self, salt: &'a str) -> Scrubber<'a> {
        Scrubber {
            rules: self,
            salt,
            known: Vec::new(),
            hidden: 0,
        }
    }
}

/// What stands before the secret in a match, and stays.
fn start_of<'t>(found: &Captures<'t>) -> Option<Match<'t>> {
    found.iter().skip(1).flatten().next()
}

fn start_alone(found: &Captures<'_>) -> String {
    let start = start_of(found).map_or("", |start| start.as_str());
    let after = if start.starts_with("://") {
        "@"
    } else {
        found.name("after").map_or("", |after| after.as_str())
    };
    format!("{start}{HIDDEN}{after}")
}

fn cursor_or_start(text: &str, found: &Captures<'_>) -> String {
    let Some(start) = start_of(found) else {
        return start_alone(found);
    };
    let (before, value) = (&text[..start.end()], &found[0][start.len()..]);
    if is_cursor(before, value) || shapes::is_harmless(before, value) {
        found[0].to_owned()
    } else {
        start_alone(found)
    }
}

impl Scrubber<'_> {
    pub fn digest(&self, value: &Value) -> Digest {
        Digest::of_parts(&[self.salt.as_bytes(), &onus_core::json::canonical(value)])
    }

    pub fn text(&self, text: &str) -> String {
        self.shown(text).into_owned()
    }

    /// Without the values of the members that were hidden so far.
    pub fn without_known<'t>(&self, text: &'t str) -> Cow<'t, str> {
        // All are sought in the text as it came, or one could be found in what stands for another, again and again.
        let mut is_secret = Vec::new();
        for (at, secret) in self
            .known
            .iter()
            .flat_map(|secret| text.match_indices(secret))
        {
            is_secret.resize(text.len(), false);
            is_secret[at..at + secret.len()].fill(true);
        }
        if is_secret.is_empty() {
            return text.into();
        }
        let mut start = 0;
        let runs = is_secret.chunk_by(|one, next| one == next).map(|run| {
            start += run.len();
            if run[0] {
                HIDDEN
            } else {
                &text[start - run.len()..start]
            }
        });
        runs.collect::<String>().into()
    }

    /// Borrowed where nothing was found.
    pub fn shown<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = self.without_known(text);
        let is_short_word =
            text.len() < shapes::SHORTEST_KEY_BYTES && !text.contains([':', '=', ' ']);
        let has_words = text.contains([' ', '\t']);
        let mut hide = |rule: &Regex, shown_of: fn(&str, &Captures<'_>) -> String| {
            if rule.is_match(&text) {
                text = rule
                    .replace_all(&text, |found: &Captures<'_>| shown_of(&text, found))
                    .into_owned()
                    .into();
            }
        };
        // Most names and values are short words, and a rule that is not needed is not compiled.
        if !is_short_word {
            hide(shapes::by_shape(), cursor_or_start);
            has_words
                .then(shapes::by_command)
                .into_iter()
                .flatten()
                .for_each(|rule| hide(rule, cursor_or_start));
            shapes::by_name()
                .into_iter()
                .for_each(|rule| hide(rule, cursor_or_start));
        }
        self.rules
            .named
            .iter()
            .for_each(|rule| hide(rule, |_, found| start_alone(found)));
        self.rules
            .patterns
            .iter()
            .for_each(|rule| hide(rule, |_, _| HIDDEN.to_owned()));
        if let Cow::Owned(shown) = shapes::without_card_numbers(&text)
            && shown != text
        {
            text = shown.into();
        }
        if !is_short_word
            && let Cow::Owned(shown) = shapes::without_prefixed_keys(&text)
            && shown != text
        {
            text = shown.into();
        }
        text
    }

    /// A member with a secret's name becomes `{"redacted": salted digest}`.
    pub fn value(&mut self, mut value: Value) -> Value {
        self.hide_members(&mut value);
        self.hide_text(&mut value);
        value
    }

    fn is_secret(&self, name: &str) -> bool {
        is_secret_name(name)
            || (!self.rules.names.is_empty() && self.rules.names.contains(&folded(name).into()))
    }

    /// The positions of the words in a command's argument list that are secrets only by the words around them.
    fn secret_words(&self, items: &[Value]) -> Vec<usize> {
        let words: Option<Vec<_>> = items.iter().map(Value::as_str).take(MOST_WORDS).collect();
        let Some(words) = words.filter(|words| words.iter().any(|word| word.starts_with('-')))
        else {
            return Vec::new();
        };
        let line = words.join(" ");
        let shown = self.shown(&line);
        let is_gone = |word: &str| !word.contains(char::is_whitespace) && !shown.contains(word);
        (0..words.len())
            .filter(|&at| is_gone(words[at]) && self.shown(words[at]) == words[at])
            .collect()
    }

    pub fn hide_members(&mut self, value: &mut Value) {
        match value {
            Value::Array(items) => {
                let in_command = self.secret_words(items);
                // The value after a flag in a command line, or after the name in a pair.
                let (is_pair, mut is_next) = (items.len() == 2, false);
                for (index, item) in items.iter_mut().enumerate() {
                    let is_name = |text: &str| {
                        (is_pair || text.starts_with('-'))
                            && !text.contains([' ', '=', ':', '/', '.'])
                    };
                    let announces = item
                        .as_str()
                        .is_some_and(|text| is_name(text) && self.is_secret(text));
                    if is_next || in_command.contains(&index) {
                        self.hide(item)
                    } else {
                        self.hide_members(item)
                    }
                    is_next = announces && !is_next;
                }
            }
            Value::Object(members) => {
                // Headers and environments are often lists of names and values.
                let is_secret_pair = members
                    .iter()
                    .filter(|(key, _)| ["name", "key"].contains(&&*folded(key)))
                    .filter_map(|(_, name)| name.as_str())
                    .any(|name| self.is_secret(name));
                for (name, member) in members {
                    let is_harmless = member.is_null()
                        || member.is_boolean()
                        || (member.is_number() && folded(name).ends_with("tokens"));
                    if !is_harmless
                        && (self.is_secret(name) || (is_secret_pair && folded(name) == "value"))
                    {
                        self.hide(member);
                    } else {
                        self.hide_members(member);
                    }
                }
            }
            _ => {}
        }
    }

    fn hide(&mut self, secret: &mut Value) {
        self.remember(secret);
        self.hidden += 1;
        *secret = if self.salt.is_empty() {
            HIDDEN.into()
        } else {
            json!({"redacted": self.digest(secret)})
        };
    }

    fn remember(&mut self, secret: &Value) {
        const MOST_KNOWN: usize = 64;
        match secret {
            Value::Array(items) => items.iter().for_each(|item| self.remember(item)),
            Value::Object(members) => members.values().for_each(|member| self.remember(member)),
            Value::String(text) if text.len() >= 4 && self.known.len() < MOST_KNOWN => {
                // It may come back inside JSON.
                let quoted = secret.to_string();
                self.known.extend(
                    Some(&quoted[1..quoted.len() - 1])
                        .filter(|inner| inner != text)
                        .map(str::to_owned),
                );
                self.known.push(text.clone());
            }
            _ => {}
        }
    }

    fn hide_text(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_text(item)),
            Value::Object(members) => {
                members
                    .values_mut()
                    .for_each(|member| self.hide_text(member));
                let secret: Vec<_> = members
                    .keys()
                    .filter(|name| self.shown(name) != **name)
                    .cloned()
                    .collect();
                for name in secret {
                    let (shown, member) =
                        (self.text(&name), members.remove(&name).unwrap_or_default());
                    members.insert(
                        format!("{shown} {}", self.digest(&name.into()).short()),
                        member,
                    );
                }
            }
            Value::Number(number)
                if number.as_u64().is_some_and(|number| {
                    number > 1 << 43 && shapes::is_card_number(&number.to_string())
                }) =>
            {
                *value = HIDDEN.into()
            }
            Value::String(text) => {
                if let Cow::Owned(shown) = self.shown(text) {
                    *text = shown;
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_by_name_and_by_shape_and_the_rest_stays() {
        let rules = Rules::new(&Extra {
            keys: vec!["IBAN".into()],
            patterns: vec![r"MRN-\d+".into()],
        })
        .unwrap();
        let hidden = [
            json!({"API-Key": "XSECRET"}),
            json!({"db": {"password": "XSECRET"}, "note": "use XSECRET"}),
            json!({"headers": [{"name": "Authorization", "value": "XSECRET"}]}),
            json!({"iban": "XSECRET"}),
            json!("curl -H 'Authorization: Bearer XSECRET'"),
            json!("AWS_SECRET_ACCESS_KEY=XSECRET run"),
            json!("psql postgres://me:XSECRET@db/x"),
            json!("{\"token\": \"a XSECRET\"}"),
            json!("login --password XSECRET"),
            json!("eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJ4In0.XSECRET"),
            json!("-----BEGIN EC PRIVATE KEY-----\nXSECRET"),
            json!("-----BEGIN PGP PRIVATE KEY BLOCK-----\nXSECRET"),
            json!("-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nXSECRET"),
            json!("postgres://me@corp.example:XSECRET@db/x"),
            json!("postgres://me:7a/XSECRET@db/x"),
            json!({"password": "a\"XSECRET", "echo": r#"{"said": "a\"XSECRET"}"#}),
            json!("ghp_0123456789abcdefXSECRET"),
            json!({"ghp_0123456789abcdefXSECRET": 1}),
            json!(["login", "--password", "XSECRET", "-v"]),
            json!([["Authorization", "XSECRET"]]),
            json!({"Name": "password", "Value": "XSECRET"}),
            json!({"db_pass": "XSECRET"}),
            json!({"a.b-PIN": "XSECRET"}),
            json!("sk-012345678XSECRET"),
            json!("pwd=XSECRET"),
            json!("pwd:XSECRET"),
            json!("bearer XSECRET"),
            json!("Authorization: Token XSECRET"),
            json!("Cookie: a=b; sid=XSECRET"),
            json!("curl -u me:XSECRET host"),
            json!("iban: DE XSECRET"),
            json!("use the next token: XSECRET"),
            json!(r"nextToken: abc\npassword:XSECRET"),
            json!("nextToken=abc|password=XSECRET"),
            json!("smb://CORP;me:XSECRET@host/share"),
            json!({"page_token": "XSECRET", "text": "nextToken: Bearer XSECRET2"}),
        ];
        for value in hidden {
            assert!(
                !rules
                    .scrubber("salt")
                    .value(value.clone())
                    .to_string()
                    .contains("XSECRET"),
                "{value}"
            );
        }
        assert_eq!(
            rules.scrubber("").text("see MRN-12 now"),
            "see [redacted] now"
        );
        let plain = json!({"invoice": "INV-7", "max_tokens": 5, "url": "https://wiki.example:8443/a?b=c@d", "text": "the token expired",
            "row": "https://a.example,2026-01-01T10:00,n/a,b@a.example",
            "rows": ["https://a.example,10:00,b@a.example", r#"{"u":"https://a.example","m":"b@a.example","nextToken":null}"#],
            "nextPageToken": "a1b2", "list": "{\"next_page_token\": \"a1b2\"}"});
        assert_eq!(rules.scrubber("salt").value(plain.clone()), plain);
        let under = |salt| rules.scrubber(salt).value(json!({"pin": 1234}));
        assert_ne!(under("one"), under("two"));
    }

    #[test]
    fn everyday_commands_lose_their_secrets_and_nothing_else() {
        let rules = Rules::default();
        for line in [
            "mysql -u root -pXSECRET db",
            "docker login -u a -p XSECRET host",
            "cli login --client-secret XSECRET",
            "STRIPE_KEY=XSECRET run",
            "aws configure set aws_secret_access_key XSECRET",
            "sshpass -p XSECRET ssh h",
            "tool -u me -p XSECRET -v",
            "tool corp/me:XSECRET@host",
            "redis-cli -h h -a XSECRET ping",
            "echo XSECRET | docker login --password-stdin",
            "CREATE USER a IDENTIFIED BY 'XSECRET'",
            "keytool -storepass XSECRET",
            "npm_XSECRETabcdefghabcdefghabcdefghabcde",
            "hf_XSECRETabcdefghabcdefghabcdefghabc",
            "new_XSECRETq7Zp2Lm9Xk4Rt8Vw1Bn6Hs3Jd5Fg0",
        ] {
            assert!(!rules.scrubber("").text(line).contains("XSECRET"), "{line}");
        }
        let listed = rules.scrubber("").value(json!([
            ["mysql", "-pHunter2", "db"],
            4111111111111111u64,
            "pay 4111 1111 1111 1111"
        ]));
        assert_eq!(
            listed,
            json!([["mysql", HIDDEN, "db"], HIDDEN, "pay [redacted]"])
        );
        for line in [
            "mkdir -p build && cp -p a b",
            "mysql -u root -p db",
            "docker run -p 80:80 -u 1000:1000 app",
            "psql --no-password db",
            "docker login --password-stdin host",
            "SORT_KEY=name sort",
            "git show 4e5b24d0900f4e5b24d0900f4e5b24d0900f4e5b",
            "order 4111111111111112 at 0.4111111111111111",
            "refund ch_3MqLiJLkdIwHu7ix0a1b2c3d",
            "ssh -p 2222 host",
            "scan -u https://example.org/a",
            "write to mailto:a@example.org",
            "psql -U me -p 5432 db",
            "glib-compile-resources a.xml",
            "java.AbstractSingletonProxyFactoryBeanDefinition",
        ] {
            assert_eq!(rules.scrubber("").text(line), line);
        }
    }

    #[test]
    fn what_stands_for_a_secret_is_not_searched_for_the_next() {
        let tokens = ["reda", "cted"].repeat(32);
        let value = json!({"tokens": tokens, "q": "é reda, cted, redacted"});
        assert_eq!(
            Rules::default().scrubber("").value(value)["q"],
            "é [redacted], [redacted], [redacted]"
        );
    }
}
