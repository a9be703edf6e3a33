//! What an action or an input holds, for `cite`.

use onus_core::cite::{Facts, Role, Topic};
use onus_core::{Result, json};
use onus_ledger::{Entry, Filter, Ledger};

use crate::entry::USER_TRUST;
use crate::judge::attribute_with_excerpt;
use crate::timeline::{Row, rows};

/// The names that could be confused with an entry's own are taken from this many entries on each side of it.
const NEIGHBOURS: u64 = 500;

pub fn of(ledger: &Ledger, entry: &Entry) -> Result<Facts> {
    let index = entry.leaf.index;
    let near = Filter {
        from: index.saturating_sub(NEIGHBOURS),
        before: Some(index + NEIGHBOURS),
        ..Filter::default()
    };
    let rows = rows(ledger, &ledger.entries(&near, usize::MAX)?)?;
    let Some(own) = rows.get(&index) else {
        return Ok(Facts::saying("it was redacted"));
    };
    let names = |row: &Row| match row {
        Row::Call(call) => [
            Some(call.tool.clone()),
            call.principal.clone(),
            call.motive.as_ref().map(|motive| motive.origin.clone()),
        ],
        Row::Input(input) => [None, input.principal.clone(), Some(input.origin.clone())],
    };
    let mut facts = Facts::saying(own.to_string());
    facts.extent = onus_core::cite::Extent::Samples;
    for kind in 0..3 {
        // "The user" is how a principal is spoken of, too.
        let others = rows
            .values()
            .filter_map(|row| names(row)[kind].clone())
            .filter(|name| name != "user");
        facts.add_names(names(own)[kind].clone(), others);
    }
    facts.read_json(&json::to_value(own), &["candidates"]);
    if let Row::Call(call) = own {
        let action = attribute_with_excerpt(ledger, entry.clone())?.action;
        facts.words(&json::to_value(&action.who).to_string());
        facts.words(&entry.leaf.time.to_string());
        facts.add(Role::Other, index);
        facts.truths.push((
            Topic::ByUser,
            call.motive
                .as_ref()
                .is_some_and(|motive| motive.trust >= USER_TRUST),
        ));
        if let Some(motive) = action.motivating_input {
            facts
                .truths
                .push((Topic::LowTrust, motive.source.trust < USER_TRUST));
            facts.words(&motive.source.reference);
            facts.read(&motive.source.excerpt);
        }
    }
    Ok(facts)
}
