//! Writes the Markdown log of one build: for each entry, why it is trusted.

use onus_core::text::{join, markdown};

use super::MARK;
use crate::entry::{Kind, Resolve, hex};
use crate::layouts::Layout;
use crate::table::{Build, Row};

fn layout_table(layout: &Layout) -> String {
    let row = |field: &crate::layouts::Field| {
        let size = field
            .bit_offset
            .zip(field.bit_size)
            .map_or(field.size.to_string(), |(first, width)| {
                format!("{width} bits from bit {first}")
            });
        let union = if field.in_union && !field.source.contains("union") {
            " (union)"
        } else {
            ""
        };
        format!(
            "| 0x{:04X} | {size} | {} | {}{union} | {} |\n",
            field.offset,
            markdown(&field.name),
            markdown(&field.source),
            field.confidence.shown()
        )
    };
    format!(
        "\n| offset | size | field | source | confidence |\n|---|---|---|---|---|\n{}",
        join(layout.fields.iter().map(row), "")
    )
}

fn section(row: &Row) -> String {
    let (entry, measure, signature) = (&row.entry, &row.measure, row.measure.signature.as_ref());
    let kind = match (entry.kind, signature.map(|signature| signature.resolve)) {
        (Kind::Field, _) => "field offset",
        (Kind::Layout, _) => "layout",
        (Kind::Global, _) | (_, Some(Resolve::Reference { .. } | Resolve::Relative { .. })) => {
            "RIP-relative pointer"
        }
        _ => "direct address",
    };
    let hit = signature
        .and_then(|signature| signature.hit)
        .filter(|&hit| Some(hit) != measure.rva)
        .map(|hit| format!(" (resolved from sig hit at {hit})"));
    let anchors = &measure.anchors;
    let strings = join(
        anchors.strings.iter().map(|string| format!("{string:?}")),
        ", ",
    );
    let anchors = [
        ("strings", strings),
        ("callers", join(&anchors.callers, ", ")),
        ("callees", anchors.callees.join(", ")),
        ("constants", anchors.constants.join(", ")),
    ];
    let fields = [
        ("name", markdown(&entry.name)),
        ("kind", kind.to_owned()),
        (
            "type",
            measure
                .layout
                .as_ref()
                .map(|layout| markdown(&layout.name))
                .unwrap_or_default(),
        ),
        (
            "retired",
            markdown(entry.retired.as_deref().unwrap_or_default()),
        ),
        (
            "broken",
            markdown(measure.fault.as_deref().unwrap_or_default()),
        ),
        (
            "rva",
            measure
                .rva
                .map(|rva| format!("{rva}{}", hit.unwrap_or_default()))
                .unwrap_or_default(),
        ),
        ("value", measure.value.map(hex).unwrap_or_default()),
        (
            "sig",
            signature
                .map(|signature| format!("`{}`", signature.pattern).replace('|', "\\|"))
                .unwrap_or_default(),
        ),
        (
            "sig_uniqueness",
            signature
                .map(|signature| signature.uniqueness())
                .unwrap_or_default(),
        ),
        ("xref_source", markdown(&entry.xref_source)),
        ("derived_via", markdown(&row.derived_via())),
        (
            "anchors",
            markdown(&join(
                anchors
                    .iter()
                    .filter(|(_, list)| !list.is_empty())
                    .map(|(name, list)| format!("{name}: {list}")),
                "; ",
            )),
        ),
        ("last_verified", row.verified_when()),
        (
            "verified_against",
            markdown(
                row.last_verified
                    .as_ref()
                    .map_or("nothing", |last| &last.against),
            ),
        ),
        ("depends_on", join(&entry.depends_on, ", ")),
        (
            "evidence",
            format!(
                "{} ({})",
                row.measurement.evidence_id.short(),
                row.measurement.standing()
            ),
        ),
    ];
    let mut out = format!(
        "\n## {} — {}\n\n| Field | Value |\n|---|---|\n",
        entry.id,
        markdown(&entry.name)
    );
    out.extend(
        fields
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("| {name} | {value} |\n")),
    );
    out.extend(measure.layout.as_ref().map(layout_table));
    let mut part = |title: &str, prefix: &str, lines: Vec<String>| {
        out.extend((!lines.is_empty()).then(|| {
            format!(
                "\n{title}\n\n{}",
                join(lines.iter().map(|line| format!("{prefix}{line}\n")), "")
            )
        }));
    };
    part(
        "Disassembly context:",
        "    ",
        signature
            .map(|signature| signature.listing.clone())
            .unwrap_or_default(),
    );
    part(
        "Wildcards:",
        "- ",
        signature
            .map(|signature| signature.wildcards.clone())
            .unwrap_or_default(),
    );
    part(
        "Candidates, none of them trusted:",
        "- ",
        measure
            .candidates
            .iter()
            .map(|candidate| format!("{}: {}", candidate.rva, markdown(&candidate.why)))
            .collect(),
    );
    let rejected = entry.rejected.iter().chain(&measure.tried).map(|rejected| {
        format!(
            "`{}`: {}",
            onus_core::text::printable(&rejected.what.replace('`', "'")),
            markdown(&rejected.why)
        )
    });
    part("### Considered and rejected", "- ", rejected.collect());
    out
}

pub fn write(build: &Build) -> String {
    let dates = || {
        build
            .live()
            .filter_map(|row| Some(row.last_verified.as_ref()?.date))
    };
    let first = build
        .live()
        .filter_map(|row| Some(row.entry.verified.as_ref()?.date))
        .chain(dates())
        .min();
    let verified = first
        .zip(dates().max())
        .map(|(first, last)| format!("First verified: {first}\nLast verified: {last}\n"))
        .unwrap_or_default();
    let size = build
        .size
        .map(|size| format!("Module size: {} bytes\n", onus_core::text::grouped(size)))
        .unwrap_or_default();
    format!(
        "# Evidence Log — {}\n\n<!-- {MARK} -->\n\nSHA-256: {}\n{size}{verified}{}",
        markdown(&build.subject.name),
        build.digest(),
        join(build.rows.values().map(section), "")
    )
}
