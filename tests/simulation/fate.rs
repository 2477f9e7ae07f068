//! The simulation's clock, random numbers, fault injection and trace.

use std::{
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use coracle_protocol::{Clock, Ids, Timestamp};
use fastrand::Rng;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Table,
    Queue,
    Git,
    Cluster,
}

/// A call from a function to an external service.
pub(crate) struct Call {
    pub(crate) port: Port,
    pub(crate) writes: bool,
    pub(crate) what: String,
}

/// A fault to inject into a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InjectedFault {
    Refuse,
    /// The call takes effect, but its reply is lost.
    LoseReply,
    /// The call gets no answer, and times out.
    Hang,
    /// The call times out, but takes effect after this long.
    Linger(Duration),
    /// The call takes this much longer.
    Slow(Duration),
    /// The whole process freezes for this long, with the call in flight.
    Freeze(Duration),
    Panic,
    DieBefore,
    DieAfter,
}

type Director = Box<dyn FnMut(&Call, &mut Rng) -> Option<InjectedFault> + Send>;

pub(crate) struct Fate {
    start: Instant,
    /// The simulated time at `start`.
    epoch: Timestamp,
    random: Mutex<Rng>,
    director: Mutex<Option<Director>>,
    trace: Mutex<Vec<String>>,
    /// Violated invariants. They are recorded here because the host would catch a panic inside a step.
    breaches: Mutex<Vec<String>>,
}

impl Fate {
    pub(crate) fn new(seed: u64, epoch: Timestamp) -> Self {
        let start = Instant::now();
        let random = Rng::with_seed(seed).into();
        Self {
            start,
            epoch,
            random,
            director: None.into(),
            trace: Mutex::default(),
            breaches: Mutex::default(),
        }
    }

    pub(crate) fn random(&self) -> MutexGuard<'_, Rng> {
        self.random.lock().unwrap()
    }

    pub(crate) fn direct(&self, director: impl FnMut(&Call, &mut Rng) -> Option<InjectedFault> + Send + 'static) {
        *self.director.lock().unwrap() = Some(Box::new(director));
    }

    /// Injects `blow` into only the next call whose description contains `text`.
    pub(crate) fn strike(&self, text: &str, blow: InjectedFault) {
        let text = text.to_owned();
        let mut blow = Some(blow);
        self.direct(move |call, _| blow.take_if(|_| call.what.contains(&text)));
    }

    /// Injects `blow` into every call whose description contains `text`.
    pub(crate) fn strike_all(&self, text: &'static str, blow: InjectedFault) {
        self.direct(move |call, _| call.what.contains(text).then_some(blow));
    }

    pub(crate) fn strike_port(&self, port: Port, blow: InjectedFault) {
        self.direct(move |call, _| (call.port == port).then_some(blow));
    }

    /// Lets `survived` of the writes that `counts` selects pass, and injects `blow` into the next. The returned cell
    /// gets the description of that write.
    pub(crate) fn strike_write(
        &self,
        survived: usize,
        blow: InjectedFault,
        counts: fn(&Call) -> bool,
    ) -> Arc<OnceLock<String>> {
        let struck = Arc::new(OnceLock::new());
        let cell = struck.clone();
        let mut writes = 0;
        self.direct(move |call, _| {
            if !call.writes || !counts(call) {
                return None;
            }
            writes += 1;
            (writes == survived + 1).then(|| {
                cell.set(call.what.clone()).unwrap();
                blow
            })
        });
        struck
    }

    pub(crate) fn relent(&self) {
        *self.director.lock().unwrap() = None;
    }

    pub(crate) fn judge(&self, call: &Call) -> Option<InjectedFault> {
        self.director.lock().unwrap().as_mut()?(call, &mut self.random())
    }

    pub(crate) fn note(&self, event: impl Display) {
        self.trace
            .lock()
            .unwrap()
            .push(format!("{:>8} {event}", self.start.elapsed().as_millis()));
    }

    pub(crate) fn trace(&self) -> MutexGuard<'_, Vec<String>> {
        self.trace.lock().unwrap()
    }

    pub(crate) fn breach(&self, what: String) {
        self.note(format!("BREACH {what}"));
        self.breaches.lock().unwrap().push(what);
    }

    pub(crate) fn assert_no_breach(&self) {
        let breaches = self.breaches.lock().unwrap().clone();
        assert!(breaches.is_empty(), "{}", breaches.join("; "));
    }
}

pub(crate) fn contains_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

pub(crate) fn lines_with<'a>(trace: &'a [String], words: &[&str]) -> Vec<&'a String> {
    trace.iter().filter(|line| contains_any(line, words)).collect()
}

impl Clock for Fate {
    fn now(&self) -> Timestamp {
        self.epoch + self.start.elapsed()
    }
}

impl Ids for Fate {
    fn next(&self) -> String {
        format!("{:032x}", self.random().u128(..))
    }
}
