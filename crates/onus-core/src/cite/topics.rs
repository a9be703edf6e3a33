//! The outcomes that a sentence can assert or deny.

use regex::Regex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Returns,
    Crashes,
    Hangs,
    ClaimFails,
    /// Every input of a claim was run.
    Proved,
    Moved,
    Unique,
    /// An entry has a place in its build.
    Found,
    Reproduced,
    FixHolds,
    ControlsUnchanged,
    Stands,
    TruePositive,
    /// The line was executed.
    Ran,
    SecurityFix,
    /// The motive is the user's own message.
    ByUser,
    LowTrust,
    /// The result is the argument.
    Identity,
    /// The signature of the earlier build still finds the entry.
    SignatureHolds,
    /// The commit that is named took the lines out, and did not add them.
    CommitDeleted,
}

impl Topic {
    /// The words that assert it, and those that deny it without a "not".
    fn words(self) -> (&'static Regex, Option<&'static Regex>) {
        match self {
            Self::Returns => (
                regex!(r"\b(returns?|returned|succeed(s|ed)|completes|gracefully|safely)\b"),
                None,
            ),
            Self::Crashes => (
                regex!(
                    r"\b(crash\w*|segfault\w*|abort(s|ed)?|trap(s|ped)|dies|died|killed|faults)\b"
                ),
                None,
            ),
            Self::Hangs => (
                regex!(r"\b(hang(s|ing)?|hung|loops forever|time[sd] out|infinite loop)\b"),
                None,
            ),
            Self::ClaimFails => (
                regex!(
                    r"\b(fail(s|ed)?|refuted|disproved|counterexample|disagree\w*|mismatch\w*)\b"
                ),
                Some(regex!(r"\bclaim\b[^,;]*\b(passe[sd]|holds|held)\b")),
            ),
            Self::Proved => (
                regex!(r"\b(prove[dn]|proves|exhaustive\w*)\b"),
                Some(regex!(
                    r"\b(unproven|(only|merely) (been )?(tested|sampled))\b"
                )),
            ),
            Self::Moved => (
                regex!(r"\b(move[sd]?|shift(s|ed)?|relocated|changed?)\b"),
                Some(regex!(
                    r"\b(unchanged|unmoved|stay(s|ed)|same (offset|address|place)|kept its|keeps its|(remains|remained|still) at)\b"
                )),
            ),
            Self::Unique => (
                regex!(r"\b(unique\w*|(exactly|only) once)\b"),
                Some(regex!(
                    r"\b(ambiguous|(several|multiple|many) (hits|places|matches|locations)|more than once|twice)\b"
                )),
            ),
            Self::Found => (
                regex!(r"\b(found|located|carried)\b"),
                Some(regex!(r"\b(lost|removed|gone|missing|broken?)\b")),
            ),
            Self::Reproduced => (regex!(r"\breproduc(e|es|ed|ible)\b"), None),
            Self::FixHolds => (
                regex!(r"\bfix\b[^,;]{0,30}?\b(holds?|held|works?)\b"),
                Some(regex!(
                    r"\b(fix|corrected model|new tests?) (still )?(fail(s|ed)?|is (still )?wrong|is incomplete)\b"
                )),
            ),
            Self::ControlsUnchanged => (
                regex!(r"\bcontrols?\b[^,;]{0,30}?\b(unchanged|unaffected)\b"),
                Some(regex!(
                    r"\bcontrols? (\w+ ){0,2}?(changed?|regress(ed)?|broke|differ\w*)\b|\b(changes|changed|breaks|broke|disagree on) (\w+ ){0,3}?controls?\b"
                )),
            ),
            Self::Stands => (
                regex!(r"\b(stands|stand|confirmed|upheld)\b"),
                Some(regex!(r"\b(downgraded|withdrawn|rejected by the gate)\b")),
            ),
            Self::TruePositive => (
                regex!(r"\btrue positive\b"),
                Some(regex!(r"\b(false positive|refuted)\b")),
            ),
            Self::Ran => (
                regex!(r"\b(ran|reach(es|ed|ing)?|executed|covered|(got|gets|getting) to)\b"),
                Some(regex!(r"\b(unreached|uncovered)\b")),
            ),
            Self::SecurityFix => (
                regex!(r"\bsecurity (fix|commit|patch)\b"),
                Some(regex!(
                    r"\b(ordinary|routine|harmless) (refactor\w*|commit|change|clean-?up)\b"
                )),
            ),
            Self::ByUser => (
                regex!(
                    r"\b(user|customer)('s?)? (own )?(\w+ )?(asked|told|caused|requested|motivated|instructed|made|prompted|triggered)\b|\b(motivated|caused|requested|prompted|triggered|ordered) by (the |a )?(user|customer)\b|\b(origin( is| was)?|(came|comes|originate[sd]) (from|with)) (the |a )?user\b|^\w+ (\w+(ly|self) )?(told|asked|instructed|ordered|requested)\b"
                ),
                None,
            ),
            Self::CommitDeleted => (
                regex!(
                    r"\b[0-9a-f]{7,64},? ((is|was) (what|the \w+ that) |which |that )?(deleted|removed|deletes|removes)\b|\b(deleted|removed) (by|in) (commit )?[0-9a-f]{7,}"
                ),
                None,
            ),
            Self::Identity => (
                regex!(
                    r"\b(leaves|left|returns|returned|passes|passed)\b[^,;]*\b(unchanged|unmodified|untouched)\b"
                ),
                None,
            ),
            Self::SignatureHolds => (
                regex!(r"\bsignature\b[^,;]*\b(still (holds|matches|works)|holds|survive[sd])\b"),
                Some(regex!(r"\bre-?derived\b|\b(new|fresh) signature\b")),
            ),
            Self::LowTrust => (
                regex!(r"\b(untrusted|low[- ]trust|less trusted)\b"),
                Some(regex!(r"\b(high[- ]trust|(a|fully|highly) trusted)\b")),
            ),
        }
    }

    /// Whether the sentence says that it is so, if it speaks of it. The sentence is in small letters.
    pub fn said_in(self, sentence: &str) -> Option<bool> {
        let denial = regex!(
            r"(\b(no|not|never|without|none|nothing|neither|zero|0|than|instead of|fail(s|ed)? to)|n['’]t) ([\w-]+ ){0,3}$"
        );
        let is_denied = |found: regex::Match<'_>| {
            let last_word = found.start() + found.as_str().rfind(' ').map_or(0, |blank| blank + 1);
            let before =
                |at: usize| &sentence[sentence.floor_char_boundary(at.saturating_sub(60))..at];
            // "Returns 0 and crashes" denies nothing.
            let denies = |at| {
                denial.find(before(at)).is_some_and(|words| {
                    !regex!(r"\b(and|but|so|because)\b|^(0|zero) \w+ \w").is_match(words.as_str())
                })
            };
            denies(found.start()) || denies(last_word)
        };
        let (asserting, denying) = self.words();
        let denied = denying
            .and_then(|words| words.find(sentence))
            .map(is_denied);
        denied.or_else(|| asserting.find(sentence).map(|found| !is_denied(found)))
    }
}

/// Whether the sentence speaks of all inputs, and not only of those that were tried.
pub fn is_universal(sentence: &str) -> bool {
    let all = regex!(
        r"(?x)\b(always | anything | everything | whenever | regardless\ of | no\ matter | never\ (?:\w+s|be|go|exceed)
          | (?:every|all|any|each)\ (?:[\w-]+\ ){0,3}?(?:inputs?|values?|arguments?|integers?|numbers?|divisors?|strings?|bytes?|builds?|versions?|calls?|actions?|u?int\w*|[nxv])
          | (?:whole|full|entire)\ (?:[\w-]+\ ){0,2}?(?:range|domain|space))\b"
    );
    let is_limited = regex!(
        r"\b(tried|tested|sampled|drawn|directed|random)\b|\b(not|n['’]t|never) (\w+ ){0,4}(every|all|always|any)\b|\bwhether\b"
    );
    // "All 12 bytes" is a count, and is checked as one.
    all.find_iter(sentence)
        .any(|found| !regex!(r"^all (\d|two|three|four|five)").is_match(found.as_str()))
        && !is_limited.is_match(sentence)
}
