//! [`Exec`] for a Docker engine, which can start a command but has no call to kill one.

use crate::fault::{OrAbsent, of_docker, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, exec_refusal};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::{EventMessage, ExecConfig};
use bollard::query_parameters::EventsOptions;
use davit_runtime::{Exec, Fault, FaultKind, KillTarget, Printed, Process, ProcessEnd, Run, Runtime};
use davit_shared::model::id::Id;
use davit_shared::model::spec;
use davit_shared::policy::backoff::Backoff;
use davit_shared::store::{Frame, Tag};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::AsyncWrite;
use tokio::time::{sleep, timeout};

const MARK: &str = "DAVIT_EXEC_ID";
/// The exit code that the engine gives a process that SIGKILL ended. A plain `exit 137` looks the same.
const KILLED_CODE: i64 = 137;
const EXIT_POLL: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(200));
/// How long the engine is given to notice that a killed process has gone.
const DEATH_NOTICED: Duration = Duration::from_millis(500);
/// The engine's events for an exec's death, and for the lack of memory behind it, can come in either order.
const OOM_BEFORE: Duration = Duration::from_secs(10);
const OOM_AFTER: Duration = Duration::from_millis(250);
/// Kills an exec from the node. Each exec leads a process group, and the script checks that the pid still belongs to
/// the container.
const KILL_GROUP: &str =
    r#"grep -qF "$2" "/proc/$1/cgroup" && { kill -KILL "-$1" || sudo -n sh -c 'kill -KILL "-$0"' "$1"; }"#;

fn printed(output: impl Stream<Item = Result<LogOutput, Error>> + Send + 'static) -> Printed {
    let frame = |piece: LogOutput| {
        let tag = if matches!(piece, LogOutput::StdErr { .. }) { Tag::Stderr } else { Tag::Stdout };
        Frame { tag, data: piece.into_bytes().into() }
    };
    output.map_ok(frame).map_err(of_docker).boxed()
}

/// An exec's streams.
pub struct Attached {
    id: String,
    pub output: Printed,
    input: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Answers with the exit code, and whether the process was ever started. The output can end just before the engine has
/// the exit code.
async fn await_exit(docker: &Docker, process: &str) -> Result<(i64, bool), Fault> {
    let mut polls = 0;
    loop {
        let exec = docker.inspect_exec(process).await.map_err(of_docker)?;
        if let (Some(false), Some(exit_code)) = (exec.running, exec.exit_code) {
            return Ok((exit_code, exec_refusal::has_started(&exec)));
        }
        polls += 1;
        sleep(EXIT_POLL.after(polls)).await;
    }
}

/// Finds how an exec ended, once its output has been read. By then `report` has any refusal that was in the output.
async fn await_end(
    docker: Docker,
    process: String,
    exec: spec::Exec,
    report: Arc<OnceLock<String>>,
) -> Result<ProcessEnd, Fault> {
    if let Some(report) = report.get() {
        return Ok(ProcessEnd::NotStarted { error: exec_refusal::explain(report, &exec), report: report.clone() });
    }
    Ok(match await_exit(&docker, &process).await? {
        (code, false) if code != 0 => ProcessEnd::NotStarted {
            error: exec_refusal::explain("Docker could not start it", &exec),
            report: String::new(),
        },
        (KILLED_CODE, _) => ProcessEnd::Killed,
        (code, _) => ProcessEnd::Exited(code),
    })
}

#[async_trait::async_trait]
impl Exec for DockerNode {
    async fn spawn(&self, container: &str, mark: &Id, exec: &spec::Exec, has_input: bool) -> Result<Process, Fault> {
        let env = exec.env.iter().map(|(name, value)| format!("{name}={value}")).chain([format!("{MARK}={mark}")]);
        let config = ExecConfig {
            cmd: Some(exec.command.clone()),
            env: Some(env.collect()),
            working_dir: exec.workdir.clone(),
            user: exec.user.clone(),
            attach_stdin: Some(has_input),
            ..Default::default()
        };
        let Attached { id, output, input } = self.attach(container, config).await?;
        let report = Arc::new(OnceLock::new());
        let output = exec_refusal::set_apart(output, self.docker.clone(), id.clone(), report.clone());
        let end = await_end(self.docker.clone(), id.clone(), exec.clone(), report).boxed();
        Ok(Process { id, output, input, end })
    }

    /// Reads the engine's events, since the container's `OOMKilled` flag would not do: it stays set, and Docker 20.10
    /// sets it only when the container exits.
    async fn ran_out_of_memory(&self, container: &str, process: &str) -> Result<bool, Fault> {
        let now = within(READ_DEADLINE, self.docker.info()).await?.system_time;
        let Some(now) = now.and_then(|time| time.parse::<jiff::Timestamp>().ok()) else { return Ok(false) };
        let [since, until] = [now - OOM_BEFORE, now + OOM_AFTER]
            .map(|time| Some(format!("{}.{:09}", time.as_second(), time.subsec_nanosecond())));
        let filters = [("container", vec![container.into()]), ("event", vec!["oom".into(), "exec_start".into()])];
        let filters = Some(filters.map(|(name, values)| (name.into(), values)).into());
        let events = self.docker.events(Some(EventsOptions { since, until, filters })).try_collect::<Vec<_>>();
        let is_own_start = |event: &EventMessage| {
            let attributes = event.actor.as_ref().and_then(|actor| actor.attributes.as_ref());
            attributes.and_then(|it| it.get("execID")).is_some_and(|id| id == process)
        };
        let events = within(READ_DEADLINE, events).await?;
        let mut since_start = events.iter().rev().take_while(|event| !is_own_start(event));
        Ok(since_start.any(|event| event.action.as_deref() == Some("oom")))
    }

    async fn kill(&self, target: &KillTarget<'_>) -> Result<(), Fault> {
        if !matches!(self.inspect(target.container).await?.map(|found| found.run), Some(Run::Running { .. })) {
            return Ok(());
        }
        let swept = timeout(READ_DEADLINE, self.sweep(target)).await;
        let swept = swept.unwrap_or_else(|_| Err(Fault::new(FaultKind::Engine, "the container's `sh` did not finish")));
        let Some(process) = target.process else { return swept };
        // The engine forgets an exec some minutes after its end.
        let Some(found) = within(READ_DEADLINE, self.docker.inspect_exec(process).or_absent()).await? else {
            return Ok(());
        };
        if self.has_ended(process).await {
            return Ok(());
        }
        // The image has no `sh`, or the process has shed its mark.
        if let Some(pid) = found.pid.filter(|pid| *pid > 1) {
            let _ = timeout(READ_DEADLINE, self.link.shell(KILL_GROUP, &[&pid.to_string(), target.container])).await;
        }
        if self.has_ended(process).await {
            Ok(())
        } else {
            Err(Fault::new(FaultKind::Engine, "the command outlived its kill"))
        }
    }
}

impl DockerNode {
    pub(super) async fn attach(&self, container: &str, config: ExecConfig) -> Result<Attached, Fault> {
        let config = ExecConfig { attach_stdout: Some(true), attach_stderr: Some(true), ..config };
        let start = async {
            let id = self.docker.create_exec(container, config).await?.id;
            Ok((self.docker.start_exec(&id, None).await?, id))
        };
        match within(CHANGE_DEADLINE, start).await? {
            (StartExecResults::Attached { output, input }, id) => Ok(Attached { id, output: printed(output), input }),
            (StartExecResults::Detached, _) => Err(Fault::new(FaultKind::Engine, "Docker detached from an exec")),
        }
    }

    async fn has_ended(&self, process: &str) -> bool {
        matches!(timeout(DEATH_NOTICED, await_exit(&self.docker, process)).await, Ok(Ok(_)))
    }

    /// Runs `kill.sh` as the exec's own user: without `CAP_SYS_PTRACE`, even root cannot read the variables of another
    /// user's process.
    async fn sweep(&self, target: &KillTarget<'_>) -> Result<(), Fault> {
        let command = ["sh", "-c", include_str!("kill.sh"), "sh", &format!("{MARK}={}", target.mark)].map(String::from);
        let config = ExecConfig {
            cmd: Some(command.into()),
            user: target.user.map(Into::into),
            working_dir: Some("/".into()),
            ..Default::default()
        };
        self.attach(target.container, config).await?.output.try_for_each(async |_| Ok(())).await
    }
}
