//! Decides what to send to one address next, and when. Each app's notifications go in order, repeats are delayed, and
//! failures are retried.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{AppName, Backoff, Fault, Revision, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Address, Notification};
use crate::app::{Trigger, Undelivered};

/// The same problem at the same revision is reported at most once in this period.
const DAMPING: Duration = Duration::from_mins(10);
/// Slack accepts one message a second in a channel.
const CHAT_GAP: Duration = Duration::from_millis(1100);
const CHAT_WINDOW: Duration = Duration::from_mins(1);
const CHAT_MESSAGES_IN_WINDOW: usize = 6;
/// This many events with the same trigger are grouped into one message. Once half of the window's messages are used,
/// even two are grouped.
const MIN_GROUP_SIZE: usize = 4;
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), 2, Duration::from_mins(5));
/// About half an hour of retries, which gives a user time to fix a token or a template.
const TRIES_WHEN_REFUSED: u32 = 14;
/// How long a notification is retried, and how long a warning is shown after it is dropped.
const TIMEOUT: Duration = Duration::from_hours(24);
/// These two limits keep the state within one table item.
const MOST_APPS: usize = 1000;
const MAX_CAUSE_CHARS: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeliveryState {
    /// When the last few messages were attempted.
    tried: Vec<Timestamp>,
    /// The problems and recoveries that were recently sent, oldest first.
    recent: BTreeMap<AppName, Vec<Said>>,
    /// Set while the host is down or rate-limits Coracle. Every notification waits.
    outage: Option<RetryState>,
    /// The retry state of each app's next notification. It is kept per app so that one failing notification does not
    /// block other apps.
    #[serde(rename = "setbacks")]
    consecutive_failures: BTreeMap<AppName, RetryState>,
    /// Notifications that were dropped, or sent without their template.
    notes: BTreeMap<AppName, Note>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct Said {
    trigger: Trigger,
    revision: Option<Revision>,
    at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct RetryState {
    tries: u32,
    until: Timestamp,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct Note {
    trigger: Trigger,
    text: String,
    until: Timestamp,
}

/// What to do next. Notifications are identified by their index in the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeliveryAction {
    Discard(BTreeSet<usize>),
    /// Send these notifications as one message.
    Send(BTreeSet<usize>),
    /// Wait until this time, or until another notification arrives if it is `None`.
    Wait(Option<Timestamp>),
}

type Queue<'a> = Vec<(usize, &'a Notification)>;

fn brief(text: &str) -> String {
    text.chars().take(MAX_CAUSE_CHARS).collect()
}

fn put<T>(map: &mut BTreeMap<AppName, T>, app: &AppName, value: T) {
    if map.len() < MOST_APPS || map.contains_key(app) {
        map.insert(app.clone(), value);
    }
}

impl RetryState {
    fn after(earlier: Option<&Self>, fault: &Fault, now: Timestamp) -> Self {
        let tries = earlier.map_or(0, |earlier| earlier.tries);
        let fault = Fault {
            transient: fault.transient,
            ..Fault::permanent(brief(&fault.message))
        };
        Self {
            tries: tries.saturating_add(1),
            until: now + RETRY_BACKOFF.jittered(tries, now),
            fault,
        }
    }
}

impl DeliveryState {
    /// Returns the next action. `notifications` are in event order. People read a `chat`, so its messages are
    /// rate-limited and similar events are grouped.
    pub fn next(&mut self, notifications: &[Notification], chat: bool, now: Timestamp) -> DeliveryAction {
        let mut queues = BTreeMap::<_, Queue<'_>>::new();
        for (index, notification) in notifications.iter().enumerate() {
            queues.entry(&notification.app).or_default().push((index, notification));
        }
        self.forget(|app| queues.contains_key(app), now);
        let spent: BTreeSet<_> = queues.values().flat_map(|queue| self.spent(queue, now)).collect();
        if !spent.is_empty() {
            return DeliveryAction::Discard(spent);
        }
        let open = self.opens_at(chat);
        let turns: Vec<_> = queues
            .values()
            .filter_map(|queue| self.turn(queue, open, now))
            .collect();
        let ready = || turns.iter().filter(|(at, ..)| *at <= now);
        let tries = |notification: &Notification| {
            self.consecutive_failures
                .get(&notification.app)
                .map_or(0, |retry_state| retry_state.tries)
        };
        let Some((_, index, first)) = ready().min_by_key(|(_, index, notification)| (tries(notification), *index))
        else {
            let notes = self.notes.values().map(|note| note.until);
            return DeliveryAction::Wait(turns.iter().map(|(at, ..)| *at).chain(notes).min());
        };
        let alike = ready().filter(|(.., notification)| notification.event.trigger == first.event.trigger);
        let alike: BTreeSet<_> = alike.map(|(_, index, _)| *index).collect();
        let is_busy = self.tried.len() >= CHAT_MESSAGES_IN_WINDOW / 2;
        DeliveryAction::Send(if chat && (is_busy || alike.len() >= MIN_GROUP_SIZE) {
            alike
        } else {
            [*index].into()
        })
    }

    fn forget(&mut self, has_notifications: impl Fn(&AppName) -> bool, now: Timestamp) {
        self.tried.retain(|at| now < *at + CHAT_WINDOW);
        self.recent.retain(|_, said| {
            said.retain(|one| now < one.at + DAMPING);
            !said.is_empty()
        });
        self.notes.retain(|_, note| now < note.until);
        self.consecutive_failures.retain(|app, _| has_notifications(app));
        self.outage.take_if(|outage| outage.until + RETRY_BACKOFF.max < now);
    }

    fn opens_at(&self, chat: bool) -> Timestamp {
        let full = self
            .tried
            .iter()
            .rev()
            .nth(CHAT_MESSAGES_IN_WINDOW - 1)
            .map(|at| *at + CHAT_WINDOW);
        let paced = self.tried.last().map(|at| *at + CHAT_GAP).max(full).filter(|_| chat);
        self.outage
            .as_ref()
            .map(|outage| outage.until)
            .max(paced)
            .unwrap_or_default()
    }

    fn held_until(&self, notification: &Notification) -> Option<Timestamp> {
        let event = Some(&notification.event).filter(|event| event.trigger.is_trouble())?;
        let mut said = self.recent.get(&notification.app)?.iter();
        said.find(|one| one.trigger == event.trigger && one.revision == event.revision)
            .map(|one| one.at + DAMPING)
    }

    /// Returns an app's next notification and when it may be sent. Later notifications can overtake a delayed repeat.
    fn turn<'a>(
        &self,
        queue: &Queue<'a>,
        open: Timestamp,
        now: Timestamp,
    ) -> Option<(Timestamp, usize, &'a Notification)> {
        let times = queue
            .iter()
            .filter(|(_, notification)| !notification.quiet)
            .map(|(index, notification)| (self.held_until(notification).unwrap_or(now), *index, *notification));
        let (at, index, notification) = times.min_by_key(|(at, index, _)| (*at, *index))?;
        let retry = self
            .consecutive_failures
            .get(&notification.app)
            .map_or(at, |retry_state| retry_state.until);
        Some((at.max(retry).max(open), index, notification))
    }

    /// Returns the indexes of an app's notifications that are obsolete, redundant or out of retries.
    fn spent(&mut self, queue: &Queue<'_>, now: Timestamp) -> Vec<usize> {
        let mut later = BTreeSet::new();
        let mut outdated = Vec::new();
        for (index, notification) in queue.iter().rev() {
            let is_outdated = [notification.event.trigger, Trigger::Recovered, Trigger::Deleted]
                .iter()
                .any(|one| later.contains(one));
            outdated.extend((is_outdated && self.held_until(notification).is_some()).then_some(*index));
            later.insert(notification.event.trigger);
        }
        let Some((index, first)) = queue.first().filter(|_| outdated.is_empty()) else {
            return outdated;
        };
        let last_sent = self
            .recent
            .get(&first.app)
            .and_then(|said| said.last())
            .map(|said| said.trigger);
        if first.quiet || (first.event.trigger == Trigger::Recovered && last_sent == Some(Trigger::Recovered)) {
            return vec![*index];
        }
        let Some((_, index, next)) = self.turn(queue, now, now) else {
            return Vec::new();
        };
        let own = self.consecutive_failures.get(&next.app);
        let is_refused = own.is_some_and(|own| !own.fault.transient && own.tries >= TRIES_WHEN_REFUSED);
        if !is_refused && now < next.event.at + TIMEOUT {
            return Vec::new();
        }
        let cause = self
            .consecutive_failures
            .remove(&next.app)
            .or_else(|| self.outage.clone());
        let cause = cause.map_or_else(
            || "it was still queued after a day".to_owned(),
            |cause| cause.fault.message,
        );
        self.note(next, &format!("was given up: {cause}"), now);
        vec![index]
    }

    fn note(&mut self, notification: &Notification, text: &str, now: Timestamp) {
        put(
            &mut self.notes,
            &notification.app,
            Note {
                trigger: notification.event.trigger,
                text: brief(text),
                until: now + TIMEOUT,
            },
        );
    }

    fn count(&mut self, now: Timestamp) {
        self.tried.push(now);
        self.tried
            .drain(..self.tried.len().saturating_sub(CHAT_MESSAGES_IN_WINDOW));
    }

    /// `warning` says why the message went without its template.
    pub fn delivered(&mut self, notifications: &[&Notification], warning: Option<&str>, now: Timestamp) {
        self.count(now);
        self.outage = None;
        for notification @ Notification { app, event, .. } in notifications.iter().copied() {
            self.consecutive_failures.remove(app);
            self.notes
                .retain(|own, note| own != app || note.trigger != event.trigger);
            if let Some(warning) = warning {
                self.note(notification, &format!("was sent without its template: {warning}"), now);
            }
            if event.trigger.is_trouble() || event.trigger == Trigger::Recovered {
                let mut said = self.recent.remove(app).unwrap_or_default();
                said.retain(|one| one.trigger != event.trigger);
                said.push(Said {
                    trigger: event.trigger,
                    revision: event.revision.clone(),
                    at: now,
                });
                put(&mut self.recent, app, said);
            }
        }
    }

    pub fn failed(
        &mut self,
        notifications: &[&Notification],
        fault: &Fault,
        retry_after: Option<Duration>,
        now: Timestamp,
    ) {
        self.count(now);
        let outage = RetryState::after(self.outage.as_ref(), fault, now);
        if let Some(wait) = retry_after {
            self.outage = Some(RetryState {
                until: now + wait.clamp(CHAT_GAP, TIMEOUT),
                ..outage
            });
            return;
        }
        // Repeated failures for a single app do not indicate an outage.
        let is_alone = self.consecutive_failures.len() == 1
            && notifications
                .iter()
                .all(|notification| self.consecutive_failures.contains_key(&notification.app));
        self.outage = (fault.transient && !is_alone).then_some(outage);
        for notification in notifications {
            let retry_state = RetryState::after(self.consecutive_failures.get(&notification.app), fault, now);
            put(&mut self.consecutive_failures, &notification.app, retry_state);
        }
    }

    /// Returns when this state can expire, provided that no notification or note is left.
    pub fn needed_until(&self, now: Timestamp) -> Timestamp {
        self.opens_at(false).max(now + DAMPING)
    }

    pub fn undelivered(&self, address: &Address, notifications: &[Notification]) -> Undelivered {
        let mut undelivered = Undelivered::default();
        let waiting: BTreeSet<_> = notifications
            .iter()
            .filter(|notification| !notification.quiet)
            .map(|notification| &notification.app)
            .collect();
        for app in waiting {
            if let Some(RetryState { fault, .. }) = self.outage.as_ref().or_else(|| self.consecutive_failures.get(app))
            {
                undelivered.add(
                    &format!("a notification to `{address}` will be tried again: {fault}"),
                    [app.clone()],
                );
            }
        }
        for (app, Note { trigger, text, .. }) in &self.notes {
            undelivered.add(&format!("`{trigger}` for `{address}` {text}"), [app.clone()]);
        }
        undelivered
    }
}
