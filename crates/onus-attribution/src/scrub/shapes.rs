//! Finds secrets in text: by their own shape, by the name before them, and by their place in a command.
//!
//! The first group that takes part in a match is what stands before the secret, and stays.

use std::borrow::Cow;

use onus_core::regex;
use regex::{Captures, Regex};

use super::HIDDEN;

/// `sk-` and 16 letters. Nothing shorter is a secret by itself, but for a card's number.
pub const SHORTEST_KEY_BYTES: usize = 19;

pub fn by_shape() -> &'static Regex {
    regex!(
        r"(?x) eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]{8,} | -----BEGIN[A-Z\ ]*PRIVATE\ KEY[A-Z\ ]*-----
                   (?:(?:[\r\n]|\\[rn])+(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*)*[^-]* | (?:AKIA|ASIA)[A-Z0-9]{16}
                 | (?-u:\b)(?:gh[pousr]_|github_pat_|gl(?:pat|ptt|dt|rt|ft|oas|cbt|imt|soat|agent)-|xox[a-z]-|xapp-|sk-|[sr]k_(?:live|test|prod)_|whsec_|AIza|GOCSPX-
                      |pypi-AgE|dckr_pat_|do[opr]_v1_|shp(?:at|ca|pa|ss)_|AGE-SECRET-KEY-)[A-Za-z0-9_-]{16,}
                 | (?-u:\b)(?:npm_|hf_|dapi|rubygems_)[A-Za-z0-9]{30,} | (?-u:\b)(?:SG|hv[sb]|ya29)\.[A-Za-z0-9_.-]{20,}
                 | (hooks\.slack\.com/[a-z]+/|discord(?:app)?\.com/api/webhooks/)[A-Za-z0-9_/-]{20,}
                 | (://[^/\ \n:\[,;|\x22]*:)(?:[^/\ \n]+|[0-9]*[^0-9/\ \n\x22][^\ \n\x22]*?)@ | (://[^/\ \n:\[,|\x22]*:)[^/\ \n]+@"
    )
}

pub fn by_name() -> [&'static Regex; 2] {
    let to_its_end = regex!(r#"(?i-u)(\bcookie:[ \t]*)(?u:[^\r\n'"]+)"#);
    let named = regex!(
        r#"(?x) ( (?: (?i-u: (?:passw(?:or)?d|passphrase|[_-]pass|pwd|secret|token|authorization|credentials?|cookie)(?:[_-]?key(?:_base)?)?
                           | (?:api|access|private|account|app|auth|client|encryption|licen[cs]e|master|signing|subscription)[_-]?key
                           | [?&](?:sig|signature|x-amz-signature) | \b_auth )
                    | (?-u: [A-Z0-9]_(?:KEY|PAT|PW|AUTH) | \b[A-Z]*PASS ) )
                  (?i-u: \\?["']? [\ \t]* [:=] [\ \t]* (?:(?:bearer|basic|token|bot|apikey|digest)\ )? ) | (?i-u:\bbearer\ ) )
                (?: \\?"[^"\n]*"? | '[^'\n]*'? | [^\ \t\r\n&,;]+ )"#
    );
    [to_its_end, named]
}

/// Each pattern of a command stays within it: `[^\n;|&]*?` does not pass on to the next one.
pub fn by_command() -> [&'static Regex; 6] {
    let login = regex!(
        r#"((?:^|[ \t])(?:-u|--user|--proxy-user|--?(?:proxy-)?auth)[ =]["']?[^ \t\r\n:%]+:)(?:/?[^ \t\r\n"'/])[^ \t\r\n"']*"#
    );
    let flag = regex!(
        r#"(?x) ( (?:^|[\ \t]) --? (?:[a-z]+-)* (?:passw(?:or)?d|(?:store|key)?pass(?:phrase|in|out)?|secret(?:-string)?|token|pat|otp
                    |(?:api|access|account|secret|private|auth|license|master)-?key) [\ \t]+
                | (?-u:\b) (?:set|config) [\ \t]+ (?:--?[a-z]+[\ \t]+)* [!-~]* (?i-u:password|secret|token|(?:api|access)[_-]?key|_auth) [\ \t]+
                | (?i-u: \b(?:identified\ by|(?:with|encrypted|login)\ password)\ | \bmachine\ [!-~]+\ login\ [!-~]+\ password\ ) )
            (?: \\?"[^"\n]*"? | '[^'\n]*'? | [^\ \t\r\n&;|<>-] [^\ \t\r\n&;]* )"#
    );
    let of_tool = regex!(
        r#"(?x) ( (?-u:\b) (?: (?:mysql[a-z]*|mariadb[a-z-]*|7z[ar]?|(?:un)?rar) (?:\ [^\n;|&]*?)? \ -p
                    | (?:login|mongo[a-z]*|twine\ upload) (?:\ [^\n;|&]*?)? \ -p\ ? | sshpass\ -p\ ?
                    | (?:sqlcmd|bcp|ipmitool|mosquitto_[a-z]+|zip|unzip) (?:\ [^\n;|&]*?)? \ -P\ ?
                    | (?:redis|valkey)-cli (?:\ [^\n;|&]*?)? \ -a\ | ldap[a-z]+ (?:\ [^\n;|&]*?)? \ -w\ ?
                    | secret\ set\ [^\n;|&]*? (?:--body|--value|-b)[\ =] | \bvault\ login\ | xfreerdp\ [^\n;|&]*? /p: | htpasswd\ -[a-z]*b[a-z]*\ [!-~]+\ [!-~]+\x20
                    | smbclient\ [^\n;|&]*? -U\ ?[!-$&-~]+% ) )
            (?: \\?"[^"\n]*"? | '[^'\n]*'? | [^\ \t\r\n&;|<>-] [^\ \t\r\n&;]* )"#
    );
    let piped = regex!(
        r#"(?x) ( (?-u:\b)(?:echo|printf)\ (?:-n\ |['"]%s['"]\ )? ) [^\n;|&]+?
            (?<after> \ *\|\ * (?: sudo\ -S | chpasswd | [^\n;|&]* (?:--password-stdin|--with-token) ) )"#
    );
    // After a user's name, `-p` is a password in any tool, unless it is a port or a path.
    let after_user = regex!(
        r#"(?x) ( \ (?:-[uU]|--user(?:name)?)\ [!-~]+ \ -[pP]\ ) (?: "[^"\n]*"? | '[^'\n]*'? | [0-9]*[A-Za-z!@\#$%^*_] [^\ \t\r\n&;/]* (?<after>\s|$) )"#
    );
    // A login without a scheme. An image's digest and a package's version also follow an `@`.
    let at_host = regex!(
        r"((?:^|[ \t'\x22])(?:[A-Za-z0-9.-]+/)?[A-Za-z0-9_.-]+:)[^ \t\r\n/@:\[]+(?<after>@(?:[A-Za-z][A-Za-z0-9_.-]*|[0-9]+(?:\.[0-9]+){3})(?:[ \t'\x22/(]|:[0-9]{1,5}\b|$))"
    );
    [login, flag, of_tool, piped, after_user, at_host]
}

/// Names that end as those of secrets do, and say what is sorted, looked up or switched off.
pub fn is_harmless_name(before: &str) -> bool {
    let harmless = regex!(
        r#"(?x-u) (?: (?:PUBLIC|PUBLISHABLE|SORT|PRIMARY|FOREIGN|PARTITION|CACHE|IDEMPOTENCY|PROJECT|ISSUE|OBJECT|S3|GPG)_KEY | BYPASS | --no-[a-z-]+ | --ask-[a-z-]+ | \b(?:mailto|npm|jsr|sip|xmpp|acct) | aws-vault\ login ) [\\"'\ \t:=]* $"#
    );
    harmless.is_match(before)
}

/// Whether a value that a rule found after `before` is known to be something else than a secret.
pub fn is_harmless(before: &str, value: &str) -> bool {
    let before = &before[before.floor_char_boundary(before.len().saturating_sub(200))..];
    // After a bare `-p`, MySQL asks for the password, and the next word is the database.
    let is_database = regex!(r"(?-u:\b)(mysql|mariadb)[^;|&\n]* -p $").is_match(before);
    // `docker run -u 1000:1000` names a user and a group.
    let is_group = regex!(r"(-u|--user)[ =][0-9]+:$").is_match(before)
        && value.bytes().all(|byte| byte.is_ascii_digit());
    is_harmless_name(before) || is_database || is_group
}

/// Services put a word of their own before a long random text. Identifiers are shorter, and digests have one case or a
/// prefix that names their algorithm.
pub fn without_prefixed_keys(text: &str) -> Cow<'_, str> {
    let candidates = regex!(
        r"(?-u)\b([A-Za-z][A-Za-z0-9]{1,11}(?:[_.-][a-z0-9]{1,8}){0,2})[_.-]([A-Za-z0-9]{32,})[A-Za-z0-9_-]*"
    );
    candidates.replace_all(text, |found: &Captures<'_>| {
        let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
        let body = found[2].as_bytes();
        let is_mixed = [u8::is_ascii_lowercase, u8::is_ascii_uppercase]
            .iter()
            .all(|is_kind| body.iter().any(is_kind));
        // In a name written in camel case the kind changes twice a word, and in random text at most letters.
        let changes = body
            .windows(2)
            .filter(|pair| kind(&pair[0]) != kind(&pair[1]))
            .count();
        let is_digest = regex!(r"^(sha|md5|blake|h1)").is_match(&found[1]);
        if is_mixed && changes * 20 >= body.len() * 9 && !is_digest {
            HIDDEN
        } else {
            &found[0]
        }
        .to_owned()
    })
}

/// By its issuer's prefix, its length and its check digit (ISO/IEC 7812).
pub fn is_card_number(digits: &str) -> bool {
    let doubled = |(at, digit): (usize, u8)| {
        u32::from(if at % 2 == 0 {
            digit
        } else {
            digit * 2 % 10 + digit / 5
        })
    };
    regex!(r"(?-u)^((4\d|5[1-5]|2[2-7]|35|6[025])\d{14}|3[47]\d{13}|3[068]\d{12})$")
        .is_match(digits)
        && digits
            .bytes()
            .rev()
            .map(|byte| byte - b'0')
            .enumerate()
            .map(doubled)
            .sum::<u32>()
            % 10
            == 0
}

pub fn without_card_numbers(text: &str) -> Cow<'_, str> {
    const FEWEST_DIGITS: usize = 14;
    if text
        .bytes()
        .filter(u8::is_ascii_digit)
        .nth(FEWEST_DIGITS - 1)
        .is_none()
    {
        return text.into();
    }
    // The digits after a point or a dash are part of another number, or of a UUID.
    let grouped =
        regex!(r"(?-u)(\w[.-])?\b(\d{14,16}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5})\b");
    grouped.replace_all(text, |found: &Captures<'_>| {
        let is_card = found.get(1).is_none() && is_card_number(&found[2].replace([' ', '-'], ""));
        if is_card { HIDDEN } else { &found[0] }.to_owned()
    })
}
