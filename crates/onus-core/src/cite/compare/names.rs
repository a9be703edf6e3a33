//! Whether what a sentence names is what its records are about.

use super::Comparison;
use crate::cite::facts::Names;
use crate::cite::roles::{RESULT_WORDS, clauses};
use crate::cite::tokens::{Kind, Token};

impl Comparison<'_> {
    fn has_name(&self, name: &str) -> bool {
        self.facts.iter().any(|facts| facts.has_name(name))
    }

    /// "With SIGFPE, not SIGSEGV" names what it is not.
    fn is_contrast(&self, at: usize) -> bool {
        self.tokens[at.saturating_sub(3)..at]
            .iter()
            .any(|before| ["not", "than", "instead"].contains(&before.text.as_str()))
    }

    /// A word of a lab's results that the fixtures and the model which are named beside it did not give.
    pub(super) fn misplaced_result(&self) -> Option<String> {
        let (results, clauses) = (
            self.facts.iter().flat_map(|facts| &facts.results),
            clauses(&self.tokens),
        );
        let model_at = |at: usize| match self.tokens[at].text.as_str() {
            "previous" | "old" | "original" | "before" => Some(false),
            "corrected" | "fixed" | "new" | "after" | "fix" => Some(true),
            _ => None,
        };
        let is_misplaced = |(at, token): &(usize, &Token)| {
            let in_clause = (0..self.tokens.len())
                .filter(|other| clauses[*other] == clauses[*at])
                .find_map(model_at);
            let model = in_clause.or_else(|| (0..*at).find_map(model_at));
            let is_in_clause = |words: &[&str]| {
                self.tokens.iter().zip(&clauses).any(|(token, clause)| {
                    *clause == clauses[*at] && words.contains(&token.text.as_str())
                })
            };
            let speaks_of_all = is_in_clause(&["all", "every", "each"])
                && is_in_clause(&["fixture", "fixtures"])
                && !is_in_clause(&["of"]);
            let named = results.clone().filter(|result| {
                speaks_of_all || self.mentions_any(std::slice::from_ref(&result.fixture))
            });
            let gave = |fixture: Option<&String>| {
                results.clone().any(|result| {
                    fixture.is_none_or(|fixture| *fixture == result.fixture)
                        && model.is_none_or(|model| model == result.is_corrected)
                        && result.words.contains(&token.text)
                })
            };
            let is_result = results
                .clone()
                .any(|result| result.words.contains(&token.text));
            let is_denied = self.is_contrast(*at) || is_in_clause(&["no", "never", "none"]);
            let is_in_place = gave(None) && named.clone().all(|result| gave(Some(&result.fixture)));
            is_result && !is_denied && !is_in_place
        };
        let (_, token) = self.tokens.iter().enumerate().find(is_misplaced)?;
        Some(format!("that model did not give `{}` there", token.written))
    }

    pub(super) fn mentions_any(&self, names: &[String]) -> bool {
        let is_named = |name: &String| {
            self.tokens
                .iter()
                .enumerate()
                .filter(|(at, _)| !self.is_contrast(*at))
                .any(|(_, token)| {
                    token.text == *name || name.rsplit(['.', ':', '/']).next() == Some(&token.text)
                })
        };
        names.iter().any(is_named)
    }

    /// A plain word can be a name too: one that the ledger knows, or one that is said to return something.
    fn is_foreign_word(&self, at: usize) -> bool {
        let word = |at: usize| self.tokens.get(at).map_or("", |token| token.text.as_str());
        let all = self.facts.iter().flat_map(|facts| &facts.names);
        let is_own = all.clone().any(|names| {
            names
                .own
                .iter()
                .any(|own| own.rsplit(['.', ':', '/']).next() == Some(word(at)))
        });
        let has_article = ["the", "a", "an", "its", "this", "that", "each", "every"]
            .contains(&word(at.wrapping_sub(1)));
        let is_function = word(at.wrapping_sub(1)) == "function"
            || ["function", "field", "case"].contains(&word(at + 1));
        let acts = RESULT_WORDS
            .split(' ')
            .chain(["crashes", "moved", "equals"])
            .any(|verb| verb == word(at + 1) && verb.len() > 3 && verb.ends_with(['s', 'd']));
        let is_grammar = regex!(r"^(it|that|which|and|but|or|then|also|still|always|never|only|now|just|call|function|binary|library|model|claim|code|run|[a-z]|has|was|is|be|as|not|this|both|\w+ly)$").is_match(word(at));
        let is_principal = (word(at.wrapping_sub(2)) == "behalf"
            && word(at.wrapping_sub(1)) == "of")
            || word(at + 1) == "behalf"
            || word(at.wrapping_sub(1)) == "principal";
        if is_principal
            && !is_grammar
            && ![
                "the", "a", "its", "their", "whose", "on", "user", "for", "of",
            ]
            .contains(&word(at))
        {
            return !self.has_name(word(at));
        }
        let is_confusion = |names: &Names| {
            let is_known = names.others.contains(word(at));
            match (names.is_subject, self.mentions_any(&names.own)) {
                (true, true) => is_known && acts,
                (true, false) => {
                    (is_known && (!has_article || is_function || acts))
                        || (acts && !has_article && !is_grammar && !self.has_name(word(at)))
                }
                (false, _) => is_known,
            }
        };
        !is_own && all.clone().any(is_confusion)
    }

    pub(super) fn wrong_name(&self) -> Option<String> {
        for (at, token) in self.tokens.iter().enumerate() {
            let name = if token.text.starts_with("segfault") || token.text == "segmentation" {
                "sigsegv"
            } else {
                &token.text
            };
            let is_foreign = match token.kind {
                Kind::Quotation => !self
                    .facts
                    .iter()
                    .any(|facts| facts.text.contains(name.trim_end_matches(['.', ',']))),
                Kind::Name => !self.has_name(name),
                Kind::Word if name != token.text => self.has_name("signal") && !self.has_name(name),
                Kind::Word => self.is_foreign_word(at),
                Kind::Number(_) | Kind::Mark => false,
            };
            if is_foreign && !self.is_contrast(at) {
                return Some(format!("its records are not about `{}`", token.written));
            }
        }
        None
    }
}
