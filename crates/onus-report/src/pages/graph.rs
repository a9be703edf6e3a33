//! What records rest on, drawn from left to right.

use std::collections::VecDeque;

use onus_core::entry::Held;
use onus_core::text::{clip, html, join};
use onus_core::{EvidenceId, Result};

use super::Pages;

const MOST_NODES: usize = 60;
const WIDTH: usize = 210;
const COLUMN: usize = 260;
const ROW: usize = 58;

struct Node {
    id: EvidenceId,
    held: Option<Held>,
    column: usize,
}

pub fn graph(pages: &Pages<'_>, roots: Vec<EvidenceId>) -> Result<String> {
    let ledger = pages.ledger;
    let (mut pending, mut nodes) = (VecDeque::from(roots), Vec::<Node>::new());
    while let Some(id) = pending.pop_front().filter(|_| nodes.len() < MOST_NODES) {
        if nodes.iter().all(|node| node.id != id) {
            let held = ledger.record(id)?;
            pending.extend(held.iter().flat_map(|held| &held.evidence_links));
            nodes.push(Node {
                id,
                held,
                column: 0,
            });
        }
    }
    let links = |(from, node): (usize, &Node)| {
        let ids = node.held.iter().flat_map(|held| &held.evidence_links);
        ids.filter_map(|id| Some((from, nodes.iter().position(|other| other.id == *id)?)))
            .collect::<Vec<_>>()
    };
    let edges: Vec<_> = nodes.iter().enumerate().flat_map(links).collect();
    if edges.is_empty() && nodes.len() < 2 {
        return Ok(String::new());
    }
    // Ids are digests, so links have no cycle, and this settles.
    for &(from, to) in edges.iter().cycle().take(edges.len() * nodes.len()) {
        nodes[to].column = nodes[to].column.max(nodes[from].column + 1);
    }
    let place = |at: usize| {
        let above = nodes[..at]
            .iter()
            .filter(|other| other.column == nodes[at].column)
            .count();
        (1 + nodes[at].column * COLUMN, 1 + above * ROW)
    };
    let edge = |&(from, to): &(usize, usize)| {
        let ((x, y), (to_x, to_y)) = (place(from), place(to));
        format!(
            "<path d=\"M{} {} C{2} {1} {2} {3} {to_x} {3}\"/>",
            x + WIDTH,
            y + 22,
            (x + WIDTH + to_x) / 2,
            to_y + 22
        )
    };
    let node = |(at, Node { id, held, .. }): (usize, &Node)| {
        let ((x, y), id) = (place(at), id.short());
        let (what, arrival) = held.as_ref().map_or(("redacted", "missing"), |held| {
            (&held.operation, held.arrival.as_str())
        });
        format!(
            "<a href=\"{}\" class=\"{arrival}\"><g transform=\"translate({x} {y})\"><rect width=\"{WIDTH}\" height=\"44\" rx=\"5\"/>\
             <text x=\"8\" y=\"18\">{}</text><text x=\"8\" y=\"35\">{id} {arrival}</text></g></a>",
            pages.address(&id),
            html(&clip(what, 26))
        )
    };
    let (width, height) = (0..nodes.len())
        .map(place)
        .fold((0, 0), |(width, height), (x, y)| {
            (width.max(x + WIDTH + 1), height.max(y + 46))
        });
    Ok(format!(
        "<h2>What it rests on{}</h2><div class=\"wide\"><svg class=\"graph\" width=\"{width}\" height=\"{height}\">{}{}</svg></div>",
        if nodes.len() == MOST_NODES {
            ": the nearest records"
        } else {
            ""
        },
        join(edges.iter().map(edge), ""),
        join(nodes.iter().enumerate().map(node), "")
    ))
}
