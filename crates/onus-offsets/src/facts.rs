//! What an entry holds, for `cite`.

use onus_core::cite::{Facts, Role, Topic};
use onus_core::text::join;

use crate::entry::hex;
use crate::scan::Verdict;
use crate::table::{Build, Row, Table};

pub fn of_entry(table: &Table, build: &Build, row: &Row) -> Facts {
    let (entry, measure, file) = (&row.entry, &row.measure, &build.subject.name);
    let place = |row: &Row| {
        row.measure
            .constant()
            .map_or_else(|| "not found".to_owned(), hex)
    };
    let mut facts = Facts::saying(format!(
        "{} {} is {} in {file}",
        entry.id,
        entry.name,
        place(row)
    ));
    let others = build
        .rows
        .values()
        .filter_map(|other| other.entry.name.rsplit('.').next())
        .map(str::to_owned);
    let fields = measure.layout.iter().flat_map(|layout| &layout.fields);
    facts.add_names(
        [entry.name.clone()]
            .into_iter()
            .chain(fields.clone().map(|field| field.name.clone())),
        others,
    );
    facts.words(&format!(
        "{} {} {}",
        entry.id,
        entry.xref_source,
        row.verified_when()
    ));
    facts.truths.push((Topic::Found, measure.fault.is_none()));
    if let Some(layout) = &measure.layout {
        let listed = fields
            .clone()
            .map(|field| format!("{} at {}", field.name, field.offset));
        facts.says = format!("{} in {file} has {}", layout.name, join(listed, ", "));
        facts.add(Role::Count("field", None), layout.fields.len());
        for size in layout.size.iter().flat_map(|size| {
            [Role::Keyed("size"), Role::Count("byte", None)].map(|role| (role, size))
        }) {
            facts.add_owned(&layout.name, size.0, size.1);
        }
        for field in fields {
            facts.words(&format!("{0}.{1} {0}::{1}", layout.name, field.name));
            for name in [
                field.name.clone(),
                format!("{}.{}", layout.name, field.name),
            ] {
                facts.add_owned(&name, Role::New, field.offset);
                facts.add_owned(&name, Role::Count("byte", None), field.size);
            }
            facts.add(Role::Keyed("size"), field.size);
        }
    }
    if let Some(value) = measure.constant() {
        facts.add_owned(file, Role::New, value);
        facts.add(Role::Other, join(measure.rva, ""));
    }
    if let Some(signature) = &measure.signature {
        facts
            .truths
            .push((Topic::Unique, signature.verdict != Verdict::Ambiguous));
        facts.add(Role::Count("hit", None), signature.hits);
        facts.add(Role::Keyed("margin"), join(signature.margin, ""));
        facts.add(Role::Keyed("distance"), join(signature.distance, ""));
        let pattern = signature.pattern.to_string();
        facts.add(Role::Other, pattern.split(' ').count());
        facts.words(&format!("{pattern} {}", signature.listing.join(" ")));
    }
    if let Some((earlier, before)) = table.before(build, entry.id) {
        facts.says += &format!(", and was {} in {}", place(before), earlier.subject.name);
        facts.words(&format!("{} {}", earlier.subject.name, earlier.digest()));
        if let (Some(old), Some(new)) = (&before.measure.signature, &measure.signature) {
            facts
                .truths
                .push((Topic::SignatureHolds, old.pattern == new.pattern));
        }
        if let Some(old) = before.measure.constant() {
            facts.add_owned(&earlier.subject.name, Role::Old, old);
            if let Some(new) = measure.constant() {
                facts.truths.push((Topic::Moved, old != new));
                facts.add(Role::Other, old.abs_diff(new));
            }
        }
    }
    facts
}
