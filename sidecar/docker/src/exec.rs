//! Running a command in a container, and killing it, for which Docker has no call.

use crate::fault::{OrAbsent, of_docker, within};
use crate::{CHANGE_DEADLINE, DockerNode, POLL, READ_DEADLINE};
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::{EventMessage, ExecConfig};
use bollard::query_parameters::EventsOptions;
use davit_runtime::{Fault, FaultKind, KillTarget, Printed, Process, Run, Runtime};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Exec;
use davit_shared::store::{Frame, Tag};
use futures_util::{Stream, StreamExt, TryStreamExt};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const MARK: &str = "DAVIT_EXEC_ID";
/// How long the engine is given to notice that a killed process has gone.
const DEATH_NOTICED: Duration = Duration::from_millis(500);
/// The engine's events for an exec's death, and for the lack of memory behind it, can come in either order.
const OOM_BEFORE: Duration = Duration::from_secs(10);
const OOM_AFTER: Duration = Duration::from_millis(250);
/// Kills an exec from the node. Each exec leads a process group, and the script checks that the pid still belongs to
/// the container.
const KILL_GROUP: &str =
    r#"grep -qF "$2" "/proc/$1/cgroup" && { kill -KILL "-$1" || sudo -n sh -c 'kill -KILL "-$0"' "$1"; }"#;

pub fn printed(output: impl Stream<Item = Result<LogOutput, Error>> + Send + 'static) -> Printed {
    let frame = |piece: LogOutput| {
        let tag = if matches!(piece, LogOutput::StdErr { .. }) { Tag::Stderr } else { Tag::Stdout };
        Frame { tag, data: piece.into_bytes().into() }
    };
    output.map_ok(frame).map_err(of_docker).boxed()
}

impl DockerNode {
    pub(super) async fn attach(&self, container: &str, config: ExecConfig) -> Result<Process, Fault> {
        let config = ExecConfig { attach_stdout: Some(true), attach_stderr: Some(true), ..config };
        let start = async {
            let id = self.docker.create_exec(container, config).await?.id;
            Ok((self.docker.start_exec(&id, None).await?, id))
        };
        match within(CHANGE_DEADLINE, start).await? {
            (StartExecResults::Attached { output, input }, id) => Ok(Process { id, output: printed(output), input }),
            (StartExecResults::Detached, _) => Err(Fault::new(FaultKind::Engine, "Docker detached from an exec")),
        }
    }

    pub(super) async fn start_exec(
        &self,
        container: &str,
        mark: &Id,
        exec: &Exec,
        has_input: bool,
    ) -> Result<Process, Fault> {
        let env = exec.env.iter().map(|(name, value)| format!("{name}={value}")).chain([format!("{MARK}={mark}")]);
        let config = ExecConfig {
            cmd: Some(exec.command.clone()),
            env: Some(env.collect()),
            working_dir: exec.workdir.clone(),
            user: exec.user.clone(),
            attach_stdin: Some(has_input),
            ..Default::default()
        };
        self.attach(container, config).await
    }

    /// The output can end just before the engine has the exit code.
    pub(super) async fn await_exit(&self, process: &str) -> Result<i64, Fault> {
        let mut pause = Duration::from_millis(1);
        loop {
            let exec = self.docker.inspect_exec(process).await.map_err(of_docker)?;
            if let (Some(false), Some(exit_code)) = (exec.running, exec.exit_code) {
                return Ok(exit_code);
            }
            sleep(pause).await;
            pause = (pause * 2).min(10 * POLL);
        }
    }

    pub(super) async fn exec_has_started(&self, process: &str) -> Result<bool, Fault> {
        Ok(within(READ_DEADLINE, self.docker.inspect_exec(process)).await?.pid.is_some_and(|pid| pid > 0))
    }

    /// Reads the engine's events, since the container's `OOMKilled` flag would not do: it stays set, and Docker 20.10
    /// sets it only when the container exits.
    pub(super) async fn exec_met_oom(&self, container: &str, process: &str) -> Result<bool, Fault> {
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

    pub(super) async fn kill_exec(&self, target: &KillTarget<'_>) -> Result<(), Fault> {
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

    async fn has_ended(&self, process: &str) -> bool {
        matches!(timeout(DEATH_NOTICED, self.await_exit(process)).await, Ok(Ok(_)))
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
