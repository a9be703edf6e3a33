//! What a number in a sentence stands for, from the words around it.

use super::tokens::{Kind, Number, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Argument,
    Result,
    /// What a claim said that the result would be.
    Expected,
    /// The two ends of a range, or of a move.
    From,
    To,
    /// An offset or an address in the earlier build, and in this one.
    Old,
    New,
    /// The sentence says where something is, or where something happens.
    At,
    /// How many of these. With a sense, how many were right or wrong.
    Count(&'static str, Option<bool>),
    /// Out of how many.
    Total,
    /// A word or an operator that is written beside it, such as `line` or `*`.
    Keyed(&'static str),
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Precision {
    Exact,
    About,
    AtLeast,
    Below,
    Percent,
}

#[derive(Debug, Clone)]
pub struct Stated {
    pub number: Number,
    pub role: Role,
    pub precision: Precision,
    /// As in "does not return 4".
    pub is_denied: bool,
    /// The position of its token, and the number of its clause.
    pub at: usize,
    pub clause: usize,
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|one| one == word)
}

fn counted(word: &str) -> Option<&'static str> {
    let nouns = [
        ("input", "input value argument integer draw sample case"),
        ("fixture", "fixture vector"),
        ("control", "control"),
        ("test", "test"),
        ("line", "line"),
        ("block", "block"),
        ("byte", "byte"),
        ("hit", "hit match matche place location time"),
        ("instruction", "instruction"),
        ("field", "field member"),
        ("caller", "caller"),
        ("commit", "commit"),
        ("file", "file"),
    ];
    let singular = word.strip_suffix('s').unwrap_or(word);
    nouns
        .iter()
        .find(|(_, words)| is_among(singular, words))
        .map(|(noun, _)| *noun)
}

pub fn key_of(word: &str) -> Option<&'static str> {
    let keys = [
        ("line", "line lines"),
        ("trust", "trust"),
        ("margin", "margin"),
        ("distance", "distance"),
        ("size", "size sizeof"),
        ("exit", "exit exits exited exiting"),
        ("#", "# bug finding"),
        ("*", "* × times multiplies multiplied multiply multiplying"),
        ("+", "+ plus adds add adding added"),
        ("-", "minus subtracts"),
        ("/", "/ divides divided"),
        ("%", "% modulo mod"),
        ("&", "& mask masks masked"),
        ("<<", "<<"),
        (">>", ">>"),
    ];
    keys.iter()
        .find(|(_, words)| is_among(word, words))
        .map(|(key, _)| *key)
}

pub const RESULT_WORDS: &str = "reports reported returns return returned returning gives give gave giving yields yield yielded yielding produces produce produced result results output outputs evaluates evaluated observed got answers → ->";
const FILLERS: &str = "the a an its exactly only just value offset address rva level code status of : = all every back about roughly around approximately some nearly ~ byte hex decimal constant integer by";
const STOPS: &str =
    "for with on at in of to and or as is are was were when if but from that which than the a it";

pub fn is_denial(word: &str) -> bool {
    is_among(word, "not never no without neither nor cannot none nothing")
}

/// For each token, the number of its clause.
pub fn clauses(tokens: &[Token]) -> Vec<usize> {
    let (mut clause, mut depth) = (0, 0_i32);
    let number = |(at, token): (usize, &Token)| {
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
        let is_number = |token: &Token| matches!(token.kind, Kind::Number(_));
        let is_list =
            at > 0 && is_number(&tokens[at - 1]) && tokens.get(at + 1).is_some_and(is_number);
        clause += usize::from(
            depth <= 0 && !is_list && is_among(&token.text, ", ; ¦ and but while whereas yet"),
        );
        clause
    };
    tokens.iter().enumerate().map(number).collect()
}

/// The noun that the number at `at` counts, with at most two adjectives between.
fn noun_after(tokens: &[Token], at: usize) -> Option<&'static str> {
    let words = tokens[at + 1..]
        .iter()
        .take(3)
        .take_while(|token| token.kind == Kind::Word && !is_among(&token.text, STOPS));
    // A verb ends the phrase, as in "256 gives the value 0".
    words
        .take_while(|token| !is_among(&token.text, RESULT_WORDS))
        .find_map(|token| counted(&token.text))
}

fn sense(clause: &[&str]) -> Option<bool> {
    let is_wrong = clause
        .iter()
        .any(|word| regex!(r"^(wrong|defect|fail|mis|disagree|differ|incorrect)").is_match(word));
    let is_right = clause
        .iter()
        .any(|word| regex!(r"^(right|pass|agree|holds?$|held|correct(ly)?$)").is_match(word));
    (is_wrong != is_right).then(|| is_right != clause.iter().any(|word| is_denial(word)))
}

fn is_inside_call(tokens: &[Token], at: usize) -> bool {
    let bracket = tokens[..at]
        .iter()
        .rposition(|token| is_among(&token.text, "( )"));
    let is_call = |open: usize| {
        tokens[open].text == "("
            && open > 0
            && tokens[open - 1].kind == Kind::Name
            && !tokens[open - 1].text.contains('.')
    };
    bracket.is_some_and(is_call)
}

/// `before` are the words of the sentence before the number, nearest first and without fillers.
fn role_after(before: &[&str], previous: Option<Role>) -> Role {
    let word = |back: usize| before.get(back).copied().unwrap_or_default();
    let is_near = |words: &str| before.iter().take(4).any(|word| is_among(word, words));
    let is_copula = is_among(word(0), "is was be equals equal == as");
    let gives = is_among(word(0), RESULT_WORDS)
        || (is_copula && (word(1) == ")" || is_among(word(1), RESULT_WORDS)))
        || word(0) == ")"
        || (word(0) == "with"
            && is_among(word(1), "came comes answers answered responds responded"))
        || (is_among(word(0), "to in")
            && is_among(word(1), "evaluates evaluated results resulted"));
    match word(0) {
        _ if gives
            && is_near("model claim formula prediction should expected predicted")
            && !is_near("previous corrected") =>
        {
            Role::Expected
        }
        _ if gives => Role::Result,
        "expected" | "expects" | "predicts" | "predicted" | "claimed" => Role::Expected,
        "than" if is_among(word(1), "less more fewer") && is_among(word(2), RESULT_WORDS) => {
            Role::Result
        }
        "not" | "than" | "instead" if previous == Some(Role::Result) => Role::Expected,
        "not" | "than" | "instead" if matches!(previous, Some(Role::New | Role::At)) => Role::Old,
        "with" if is_among(word(1), "exit exits exited") => Role::Keyed("exit"),
        "from" | "between" => Role::From,
        "to" | "through" | "into" | "below" | "under" => Role::To,
        "for" | "with" | "given" | "on" | "input" | "inputs" | "argument" | "arguments"
        | "passing" | "passed" | "fed" | "first" | "second" => Role::Argument,
        "at" if is_among(word(1), "was previously formerly") || is_near("used") => Role::Old,
        "at" => Role::At,
        "old" | "previously" | "formerly" | "before" => Role::Old,
        "now" | "new" | "after" => Role::New,
        _ if is_copula && is_near("old previous") => Role::Old,
        _ if is_copula && is_near("new") => Role::New,
        _ if is_copula && is_near("input argument counterexample when") => Role::Argument,
        name if name.len() == 1 && name.starts_with(char::is_alphabetic) => Role::Argument,
        other => key_of(if is_copula { word(1) } else { other }).map_or(Role::Other, Role::Keyed),
    }
}

/// `is_name` tells the words that look like numbers and are not, such as the package `six`.
pub fn numbers(tokens: &[Token], is_name: impl Fn(&str) -> bool) -> Vec<Stated> {
    let (clauses, mut stated) = (clauses(tokens), Vec::<Stated>::new());
    let word = |at: usize| tokens.get(at).map_or("", |token| token.text.as_str());
    for (at, token) in tokens.iter().enumerate() {
        let Kind::Number(mut number) = token.kind else {
            continue;
        };
        // No role depends on words that are further away, and so a long sentence costs no more for each word.
        let start = at.saturating_sub(24);
        let near = start..tokens.len().min(at + 8);
        let before: Vec<_> = (start..at)
            .rev()
            .map(word)
            .filter(|word| !is_among(word, FILLERS))
            .take(6)
            .collect();
        let clause: Vec<_> = near
            .filter(|other| clauses[*other] == clauses[at])
            .map(word)
            .collect();
        let (previous, next) = (stated.last(), word(at + 1));
        let follows = |words: &str| {
            previous.is_some_and(|previous| previous.at + 2 == at) && is_among(word(at - 1), words)
        };
        let is_total = |previous: &Stated| {
            at - previous.at <= 4 && (previous.at..at).any(|between| word(between) == "of")
        };
        let total_at = (at + 2..at + 5).find(|other| {
            tokens
                .get(*other)
                .is_some_and(|token| matches!(token.kind, Kind::Number(_)))
        });
        let noun = noun_after(tokens, at)
            .or_else(|| noun_after(tokens, total_at.filter(|_| is_among(next, "of out"))?));
        let by_words = role_after(&before, previous.map(|previous| previous.role));
        let role = match (noun, previous) {
            _ if is_inside_call(&tokens[start..], at - start) => Role::Argument,
            _ if is_among(next, "* ×") || (next == "times" && word(at + 2).len() == 1) => {
                Role::Keyed("*")
            }
            (_, Some(previous))
                if matches!(previous.role, Role::Count(..)) && is_total(previous) =>
            {
                Role::Total
            }
            (Some("fixture"), _) if clause.iter().any(|word| word.starts_with("agree")) => {
                Role::Count("agreement", None)
            }
            (Some(noun), _) if by_words != Role::Result || noun == "hit" => {
                Role::Count(noun, sense(&clause))
            }
            (_, Some(previous))
                if matches!(previous.role, Role::Keyed("line")) && follows("through to and ,") =>
            {
                previous.role
            }
            (_, Some(previous)) if previous.role == Role::From && follows("and") => Role::To,
            (_, Some(previous)) if follows(", and or") && !is_among(next, "to through") => {
                previous.role
            }
            _ if is_among(next, "through to → ->")
                && tokens
                    .get(at + 2)
                    .is_some_and(|token| matches!(token.kind, Kind::Number(_)))
                && !matches!(by_words, Role::Keyed(_)) =>
            {
                Role::From
            }
            (_, Some(previous)) if previous.role == Role::From && follows("→ ->") => Role::To,
            _ if next == "as"
                && (at + 2..at + 5)
                    .any(|near| is_among(word(near), "first second third argument input")) =>
            {
                Role::Argument
            }
            _ if by_words == Role::Other && is_among(next, "gives yields returns produces") => {
                Role::Argument
            }
            _ => by_words,
        };
        let is_one_of_a_kind =
            token.text == "one" && counted(next).is_none() && !is_among(next, "of out");
        // "One" and its like are also pronouns and articles.
        let is_spelt = token.text.starts_with(char::is_alphabetic);
        let is_plainly_a_number = matches!(
            role,
            Role::Count(..) | Role::Total | Role::Result | Role::Keyed(_)
        ) || (token.text != "one" && role != Role::Other);
        if is_spelt
            && (!is_plainly_a_number
                || (is_one_of_a_kind && matches!(role, Role::Count(..) | Role::Total))
                || (!matches!(role, Role::Count(..)) && is_name(&token.text)))
        {
            continue;
        }
        let scale = ["thousand", "million", "billion"]
            .iter()
            .position(|scale| *scale == next);
        if let Some(scale) = scale {
            number = Number::Real(number.value() * 1000f64.powi(scale as i32 + 1), 0);
        }
        let just_before = word(at.wrapping_sub(1));
        let precision = match just_before {
            _ if next == "%" || next == "percent" => Precision::Percent,
            "least" => Precision::AtLeast,
            "than" if word(at.wrapping_sub(2)) == "more" => Precision::AtLeast,
            "than" if is_among(word(at.wrapping_sub(2)), "less fewer") => Precision::Below,
            "about" | "roughly" | "around" | "approximately" | "nearly" | "almost" | "some"
            | "~" => Precision::About,
            _ if scale.is_some() => Precision::About,
            _ => Precision::Exact,
        };
        let is_denied = matches!(role, Role::Result | Role::At)
            && before.iter().take(3).any(|word| is_denial(word));
        stated.push(Stated {
            number,
            role,
            precision,
            is_denied,
            at,
            clause: clauses[at],
        });
    }
    stated
}
