//! Group commit: whatever arrives while one commit is under way goes into the next.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use onus_core::Result;
use onus_http::ServerThread;
use onus_ledger::{Answers, Appended, Event, Ledger};

use super::cores::Apart;
use crate::inputs::{Era, Inputs};
use crate::lock;
use crate::motive::Input;
use crate::scribe::Scribe;

const USUAL_GROUP: usize = 64;
const LARGEST_GROUP: usize = 1024;
/// A group of this size shows that requests arrive during commits.
const BUSY: usize = 8;
/// After so many, or a pause, the system may move the committer to a core with less to do.
const COMMITS_ON_ONE_CORE: usize = 256;
const PAUSE: Duration = Duration::from_millis(5);

/// An entry that is ready for the log.
pub struct Draft {
    pub event: Event,
    /// What an ingress says, which saves reading it back.
    pub input: Option<Box<Input>>,
    /// For an action whose motive was sought in memory alone. It is not committed once that era has ended.
    pub era: Option<Era>,
}

struct Waiting {
    input: Option<Box<Input>>,
    era: Option<Era>,
    then: Box<dyn FnOnce(Result<Appended>) + Send>,
}

#[derive(Clone)]
pub struct Committer {
    /// Requests join the last of them. They end with the thread, so that nobody waits for one that is gone.
    groups: Weak<Mutex<VecDeque<Group>>>,
    /// Told of each new group, and not of each request.
    started: mpsc::Sender<()>,
}

impl Committer {
    pub fn start(ledger: Ledger, scribe: Arc<Scribe>) -> Self {
        let (groups, (started, starts)) = (Arc::default(), mpsc::channel());
        let committer = Self { groups: Arc::downgrade(&groups), started };
        std::thread::spawn(move || {
            let next = |()| lock(&groups).pop_front();
            while let Some(first) = starts.recv().ok().and_then(next) {
                let (mut apart, more) = (None, std::iter::from_fn(|| starts.recv_timeout(PAUSE).ok().and_then(next)));
                for mut group in [first].into_iter().chain(more).take(COMMITS_ON_ONE_CORE) {
                    let server = group.server.clone();
                    if group.events.len() >= BUSY {
                        apart.get_or_insert_with(|| Apart::from(server.clone()));
                    }
                    let answers = group.commit(&ledger, &scribe.inputs);
                    server.run(move || group.answer(answers));
                }
            }
        });
        committer
    }

    /// Calls `then`, on the server's thread, once the event is durable or refused. It is dropped uncalled where the era
    /// has ended, with nothing appended, and where the writer is stopping.
    pub fn commit(&self, Draft { event, input, era }: Draft, then: impl FnOnce(Result<Appended>) + Send + 'static) {
        let Some(groups) = self.groups.upgrade() else { return };
        let (waiting, mut groups) = (Waiting { input, era, then: Box::new(then) }, lock(&groups));
        if let Some(group) = groups.back_mut().filter(|group| group.events.len() < LARGEST_GROUP) {
            group.events.push(event);
            return group.waiting.push(waiting);
        }
        groups.push_back(Group { events: begun(event), waiting: begun(waiting), server: ServerThread::current() });
        drop(groups);
        let _ = self.started.send(());
    }
}

fn begun<T>(first: T) -> Vec<T> {
    let mut members = Vec::with_capacity(USUAL_GROUP);
    members.push(first);
    members
}

struct Group {
    events: Vec<Event>,
    waiting: Vec<Waiting>,
    server: ServerThread,
}

impl Group {
    fn answer(self, answers: Result<Answers>) {
        let answers = answers.unwrap_or_else(|error| vec![Err(error); self.waiting.len()]);
        self.waiting.into_iter().zip(answers).for_each(|(waiting, answer)| (waiting.then)(answer));
    }

    fn commit(&mut self, ledger: &Ledger, inputs: &Inputs) -> Result<Answers> {
        if let Some(answers) = self.commit_after_known(ledger, inputs)? {
            return Ok(answers);
        }
        // Someone else has written. What comes after this look is younger than each request, and need not be known.
        drop(inputs.look(ledger)?);
        self.commit_after_known(ledger, inputs)?.map_or_else(|| ledger.append_events(&self.events), Ok)
    }

    fn commit_after_known(&mut self, ledger: &Ledger, inputs: &Inputs) -> Result<Option<Answers>> {
        let (last, era) = inputs.position();
        let is_current = |waiting: &Waiting| waiting.era.is_none_or(|then| then == era);
        let mut current = self.waiting.iter().map(is_current);
        self.events.retain(|_| current.next() == Some(true));
        self.waiting.retain(is_current);

        let Some(last) = last else { return Ok(None) };
        let Some(answers) = ledger.append_events_after(last, &self.events)? else { return Ok(None) };
        let each = self.events.iter().zip(&answers).zip(&mut self.waiting);
        let new = each.filter_map(|((event, answer), waiting)| {
            let entry = answer.as_ref().ok().filter(|entry| entry.key == event.key())?;
            Some((*entry, waiting.input.take().map(|input| *input)))
        });
        inputs.learn(last, new);
        Ok(Some(answers))
    }
}
