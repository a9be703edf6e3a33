//! Appends a group of events in one statement, and so in one round trip.

use onus_core::{Digest, Result};

use super::{Parameters, Postgres, each};
use crate::runs;
use crate::store::{Access, EventRow, Page, Store, signed, transaction};

macro_rules! insert {
    () => {
        "INSERT INTO onus.entries SELECT generate_series($1::int8 + 1, $3::int8), unnest($4::bytea[]),
        unnest($5::bytea[]), unnest($6::bytea[]), unnest($7::bytea[]), unnest($8::bytea[]), NULL, NULL,
        unnest($9::bytea[]), unnest($10::bytea[]) WHERE (SELECT onus.ends_with($1, $2))"
    };
}
const INSERT_AND_SEAL: &str = concat!(
    "WITH added AS (",
    insert!(),
    " RETURNING 1)
    INSERT INTO onus.pages SELECT unnest($11::int8[]), unnest($12::bytea[]) WHERE EXISTS (SELECT FROM added)"
);

impl Postgres {
    pub(super) fn append_at_once(&self, peak: Digest, rows: &[EventRow<'_>], pages: &[Page]) -> Result<bool> {
        let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(false) };
        let before = signed(first.index) - 1;
        let parameters: Parameters<'_> = &[
            &before,
            &&peak.0[..],
            &signed(last.index),
            &each(rows, |row| row.leaf),
            &each(rows, |row| row.nodes),
            &each(rows, |row| &row.keys.key.0[..]),
            &each(rows, |row| row.keys.topic.as_bytes()),
            &each(rows, |row| row.keys.subject.as_ref().map(|subject| &subject.0[..])),
            &each(rows, |row| row.body),
            &each(rows, |row| &row.receipt.0[..]),
            &each(pages, |page| signed(page.number)),
            &each(pages, |page| &page.slots),
        ];
        let sent = self.session.borrow_mut().as_mut().map(|session| {
            let insert = session.statement(if pages.is_empty() { insert!() } else { INSERT_AND_SEAL })?;
            session.client.execute(&insert, &parameters[..insert.params().len()])
        });
        match sent {
            None => Ok(false),
            Some(Ok(added)) => Ok(added > 0),
            // The answer may be all that was lost, or the statement may still be on its way. Under the lock the log says
            // which, and these same rows take the place that the statement could otherwise take later.
            Some(Err(_)) => transaction(self, Access::Write, || {
                if self.column::<Option<bool>>("SELECT onus.ends_with($1, $2)", &parameters[..2])? == [Some(true)] {
                    return rows.iter().try_for_each(|row| runs::append(self, &row.to_row())).map(|()| true);
                }
                Ok(self.row(last.index)?.is_some_and(|row| row.leaf == last.leaf))
            }),
        }
    }
}
