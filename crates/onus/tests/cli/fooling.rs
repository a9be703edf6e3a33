//! An author who would like a pass, against each job. Every trick is refused, shown in the verdict, or exposed later.

mod careless;
mod dishonest;
