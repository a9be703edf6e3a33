//! What a record or a verdict of this job does not show. Records store each as its sentence, which is part of their ids.

use std::collections::BTreeSet;

use onus_core::evidence::Evidence;
use onus_core::text;

onus_core::words! {
    pub enum Limitation {
        Unconfirmed = "No debug information confirms the prototype; if it is wrong or too narrow, so is the verdict.",
        AssumedConvention = "Neither the debug information nor the code shows the calling convention; if it is another, the verdict is wrong.",
        NotAFunctionStart = "The address is not known to be the start of a function.",
        MissingImports = "Some of the library's imports are defined nowhere; a call that needs one exits with 127.",
        NoStartUp = "The program's `main` was not found, so its start-up code did not run.",
        LoadedLibraries = "Libraries that the target loads were those of the machine that ran it.",
        UnreadString = "The returned string was not read: it has 4,096 bytes or more, or leads outside memory.",
        OnlyTheResult = "Only the result was compared, with many calls to one process.",
        OnlyStatedEffects = "Only the result and the stated effects were compared, with many calls to one process.",
        OnlyASearch = "A search can show a disagreement, and never that there is none.",
        SystemHeaders = "System headers are those of the machine that ran it.",
        SetupCallsTarget = "The claim's own C calls the function under test too.",
        GlobalsNotReset = "The target's globals hold its C library's too, so they were not reset between the two sides.",
        GlobalsAsLoaded = "Each run starts from the target's globals as they are after loading.",
        MadeUp = "Arguments, memory and the answers of callees were made up, and may be such as no caller gives. Inputs on which the binary crashed were not compared.",
        OwnGlobals = "Not compared: each side's own globals and addresses, how much it allocates, and what it passes to callbacks.",
        GlobalsNotCompared = "The function may write globals, which were not compared: the prediction has none of the target's.",
        CodeNotRead = "32-bit ARM code is not read, so it is not known which registers it takes, or which callees really ran.",
NothingCompared =  "No input could be compared: on each, the binary crashed or had no effect, or the model did not finish.",
        OnlyRead =  "The file's bytes were read; that shows nothing about a run.",
        LinearListing = "The listing is a linear sweep: data inside code is shown as instructions.",
    }
}

impl Limitation {
    pub fn is_among(self, stored: &[String]) -> bool {
        stored.iter().any(|sentence| sentence == self.as_str())
    }

    pub fn limits(self, record: &Evidence) -> bool {
        self.is_among(&record.limitations)
    }

    /// Whether nearly every claim has it, or its summary says it in another way, so that the summary leaves it out.
    pub fn is_routine(self) -> bool {
        use Limitation::*;
        matches!(
            self,
            LoadedLibraries
                | OnlyRead
                | LinearListing
                | OnlyTheResult
                | OnlyStatedEffects
                | OnlyASearch
                | MadeUp
                | SystemHeaders
                | Unconfirmed
        )
    }
}

/// The sentence that names the shims which a guest reached.
#[derive(Clone, Copy)]
pub enum ShimsReached {
    InTheRun,
    WhileStarting,
}

impl ShimsReached {
    fn start(self) -> &'static str {
        match self {
            Self::InTheRun => "Shims stood in for: ",
            Self::WhileStarting => "While it started, shims stood in for: ",
        }
    }

    /// In several sentences, where one would be longer than a limitation may be.
    pub fn sentence(self, names: &BTreeSet<String>) -> Vec<String> {
        let names: Vec<_> = names.iter().collect();
        names
            .chunks(24)
            .map(|names| format!("{}{}.", self.start(), text::join(names, ", ")))
            .collect()
    }

    /// `None` for another sentence.
    pub fn names_in(self, sentence: &str) -> Option<impl Iterator<Item = String>> {
        Some(
            sentence
                .strip_prefix(self.start())?
                .trim_end_matches('.')
                .split(", ")
                .map(str::to_owned),
        )
    }
}

/// What follows the subject of the sentence that says where a guest ran.
pub const RAN_OUTSIDE: &str = "ran outside its own system";

pub fn is_about_guest(sentence: &str) -> bool {
    sentence.contains(RAN_OUTSIDE) || ShimsReached::InTheRun.names_in(sentence).is_some()
}
