//! Plans an operation, and saves it before its first write.

use coracle_core::{
    app::start::{self, StartRequest},
    diff::{Diff, Live},
    sync::Outcome,
};
use coracle_protocol::Reason;

use crate::{
    StepError,
    app::{
        context::{AppContext, Workspace},
        save::AppRecord,
        sync,
    },
};

pub(super) async fn run(
    cx: &AppContext<'_>,
    ws: &Workspace,
    record: &mut AppRecord,
    own: &Diff,
    request: StartRequest<'_>,
) -> Result<(), StepError> {
    let step = cx.step;
    let (mut operation, tasks) = start::build(&cx.inputs(ws, record, own), &request, step.engine.ids.next());
    step.log_with("operation", operation.id.as_str());
    let (Some(diff), Some(tasks)) = (request.planned_from(own), tasks) else {
        let cause = record.state.fault().map_or("", |fault| &fault.message);
        let outcome = Outcome::failure(Reason::ComparisonFailed, cause);
        record.state.operation = Some(operation);
        return sync::abort(cx, ws, record, outcome).await;
    };
    for task in &tasks {
        let exists = ws
            .known
            .resources
            .get(&task.key)
            .is_some_and(|resource| resource.live != Live::Absent);
        start::record_task(
            &mut record.inventory,
            &mut record.stated,
            &operation,
            task,
            diff,
            exists,
        );
    }
    operation.tasks = Some(step.store.put_blob(step.subject, &tasks, None).await?);
    start::begin(&mut record.state, &cx.app, operation, &tasks, diff, request.pin.clone());
    record.save_progress(step).await
}
