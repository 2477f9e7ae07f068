//! The page that shows an operation's phases and waves.

use askama::Template;
use axum::extract::Path;
use coracle_protocol::{Application, OperationPhase, OperationState, ResourceResult, ResultCode};

use super::{
    app::Frame,
    feed::FeedState,
    page::{Head, Page, Pager, Params, shown},
    parts::{Badge, Commit, Tone, When, now, span},
};
use crate::app::fields::{waves, who};

const PAGE_WAVES: usize = 20;
const MAX_ROWS: usize = 40;
/// A wave with more objects is collapsed, unless it is running or has a problem.
const SHORT_WAVE: usize = 6;

#[derive(Template)]
#[template(path = "timeline.html")]
struct Timeline<'a> {
    head: Head,
    frame: &'a Frame,
    run: Option<Run<'a>>,
}

struct Run<'a> {
    state: &'a OperationState,
    badge: Badge,
    commit: Option<Commit>,
    by: &'a str,
    started: When,
    took: String,
    deadline: Option<When>,
    done: usize,
    waves: Vec<Wave<'a>>,
    pager: Pager,
}

struct Wave<'a> {
    phase: &'a str,
    number: i64,
    badge: Badge,
    done: usize,
    total: usize,
    open: bool,
    rows: Vec<(Badge, &'a ResourceResult)>,
}

fn is_done(result: &ResourceResult) -> bool {
    !matches!(result.status, ResultCode::Pending | ResultCode::SyncFailed)
}

/// A pending object has a message only once the sync has reached it.
fn badge(result: &ResourceResult, running: bool) -> Badge {
    match result.status {
        ResultCode::Synced => Tone::Good.says(if result.hook_type.is_some() { "Ran" } else { "Synced" }),
        ResultCode::Pruned => Tone::Good.says("Deleted"),
        ResultCode::PruneSkipped => Tone::Paused.says("Kept"),
        ResultCode::SyncFailed => Tone::Bad.says("Failed"),
        ResultCode::Pending => match (running, result.message.is_empty()) {
            (true, true) => Tone::Idle.says("Pending"),
            (true, false) => Tone::Busy.says("Waiting"),
            (false, true) => Tone::Idle.says("Not started"),
            (false, false) => Tone::Warn.says("Unfinished"),
        },
    }
}

fn wave(results: &[ResourceResult], running: bool) -> Option<Wave<'_>> {
    let mut rows: Vec<_> = results.iter().map(|result| (badge(result, running), result)).collect();
    rows.sort_by_key(|(badge, _)| badge.tone);
    rows.truncate(MAX_ROWS);
    let done = results.iter().filter(|result| is_done(result)).count();
    let total = results.len();
    let badge = match &rows.first()?.0 {
        _ if done == total => Tone::Good.says("Done"),
        worst if done > 0 && matches!(worst.tone, Tone::Idle | Tone::Paused) => {
            if running {
                Tone::Busy.says("In progress")
            } else {
                Tone::Warn.says("Unfinished")
            }
        }
        worst => worst.clone(),
    };
    let first = results.first()?;
    let open = total <= SHORT_WAVE || badge.tone <= Tone::Busy;
    Some(Wave {
        phase: &first.sync_phase,
        number: first.sync_wave,
        badge,
        done,
        total,
        open,
        rows,
    })
}

impl<'a> Run<'a> {
    fn new(app: &Application, state: &'a OperationState, params: &Params) -> Self {
        let result = &state.sync_result;
        let running = state.phase == OperationPhase::Running;
        let waves: Vec<_> = waves(&result.resources)
            .filter_map(|results| wave(results, running))
            .collect();
        let current = waves.iter().position(|wave| wave.badge.tone <= Tone::Busy).unwrap_or(0);
        let (waves, pager) = params.page(waves, PAGE_WAVES, current);
        Self {
            state,
            badge: Badge::operation(state),
            commit: Commit::of_operation(app, state),
            by: who(&state.operation.initiated_by),
            started: When::new(state.started_at),
            took: span(state.started_at, state.finished_at.unwrap_or_else(now)),
            deadline: running.then(|| When::new(state.deadline)),
            done: result.resources.iter().filter(|one| is_done(one)).count(),
            waves,
            pager,
        }
    }
}

pub(super) async fn page(feed: FeedState, Path(segment): Path<String>, params: Params) -> Page {
    let frame = Frame::read(&feed, &segment, "Operation", &params).await?;
    let run = frame
        .app
        .status
        .operation_state
        .as_ref()
        .map(|state| Run::new(&frame.app, state, &params));
    Ok(shown(&Timeline {
        head: frame.head(),
        frame: &frame,
        run,
    }))
}
