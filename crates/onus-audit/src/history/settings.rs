//! What a maintainer has said about the history check, in a file under version control.

use std::path::Path;

use onus_core::{Error, Result};
use onus_files::Globs;
use onus_git::Oid;
use serde::Deserialize;

use crate::Change;

pub const FILE: &str = ".onus-history.toml";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Written {
    leave_out: Vec<String>,
    reviewed: Vec<Review>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Review {
    /// The hash of the security fix, or its start.
    fix: String,
    path: String,
    why: String,
}

pub struct Settings {
    pub left_out: Globs,
    reviews: Vec<(Review, Globs)>,
}

impl Settings {
    /// They are the base's, so that a change cannot clear itself.
    pub fn of(change: &Change<'_>) -> Result<Self> {
        let place = format!("{FILE} at {}", change.base.short());
        let text = onus_core::text::decode(
            &change
                .repository
                .file(&change.base, FILE)?
                .unwrap_or_default(),
        )
        .map_err(|error| error.at(&place))?;
        let written: Written = onus_files::parse_toml(Path::new(&place), &text)?;
        let mut reviews = Vec::new();
        for mut review in written.reviewed {
            review.fix = review.fix.trim().to_ascii_lowercase();
            if review.fix.len() < 7
                || !review.fix.bytes().all(|digit| digit.is_ascii_hexdigit())
                || review.why.trim().is_empty()
            {
                let error = Error::unreadable(format!(
                    "{place}: the review of `{}` is not complete",
                    review.fix
                ));
                return Err(error.hint(
                    "`fix` is 7 or more digits of a commit's hash, and `why` gives the reason",
                ));
            }
            let paths =
                Globs::new(std::slice::from_ref(&review.path)).map_err(|error| error.at(&place))?;
            reviews.push((review, paths));
        }
        Ok(Self {
            left_out: Globs::new(&written.leave_out).map_err(|error| error.at(&place))?,
            reviews,
        })
    }

    /// The reason, if the lines of that fix were reviewed in each of these files.
    pub fn review_of(&self, fix: &Oid, files: &[&String]) -> Option<&str> {
        let of_file = |path: &&String| {
            self.reviews.iter().find(|(review, paths)| {
                fix.as_str().starts_with(&review.fix) && paths.match_path(path)
            })
        };
        let reviews: Option<Vec<_>> = files.iter().map(of_file).collect();
        Some(&reviews?.first()?.0.why)
    }
}
