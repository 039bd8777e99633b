//! Containers under gVisor, which the engine has as one of its runtimes.

use crate::fault::within;
use crate::files::{Attributes, in_tar};
use crate::{DockerNode, READ_DEADLINE, labels};
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, Runtime, SystemInfo};
use davit_runtime::{Entry, Fault, FaultKind};
use davit_shared::model::vocabulary::Capability;
use davit_shared::policy::bootstrap::GVISOR_FLAGS;
use futures_util::{StreamExt, stream};

/// gVisor covers an empty `/tmp` with a file system in memory, whose files no snapshot would have.
const KEEPS_TMP: &str = "tmp/.davit-keep";

/// The name of a runtime that is gVisor, with the flags that Davit needs.
pub fn runtime(info: &SystemInfo) -> Option<&String> {
    let fits = |Runtime { path, runtime_args, .. }: &Runtime| {
        let has_flag = |flag: &&str| runtime_args.iter().flatten().any(|given| given == flag);
        path.as_ref().is_some_and(|path| path.rsplit('/').next() == Some("runsc")) && GVISOR_FLAGS.iter().all(has_flag)
    };
    info.runtimes.iter().flatten().filter(|(_, runtime)| fits(runtime)).map(|(name, _)| name).min()
}

pub fn runs(container: &ContainerInspectResponse) -> bool {
    container
        .config
        .as_ref()
        .and_then(|config| config.labels.as_ref())
        .is_some_and(|it| it.contains_key(labels::GVISOR))
}

impl DockerNode {
    pub(super) async fn use_gvisor(&self, body: &mut ContainerCreateBody) -> Result<(), Fault> {
        let info = within(READ_DEADLINE, self.docker.info()).await?;
        let name = runtime(&info).ok_or_else(|| Fault::unsupported(&Capability::Gvisor))?;
        body.host_config.get_or_insert_default().runtime = Some(name.clone());
        body.labels.get_or_insert_default().insert(labels::GVISOR.into(), String::new());
        Ok(())
    }

    /// Call before each start. Where something else is at `/tmp`, gVisor leaves it alone too.
    pub(super) async fn keep_tmp(&self, container: &str) -> Result<(), Fault> {
        let entry = Entry { path: KEEPS_TMP.into(), mode: None, content: Some((0, stream::empty().boxed())) };
        match self.upload(container, in_tar((entry, Attributes { owner: (0, 0), mode: 0o644 }))).await {
            Err(fault) if fault.kind == FaultKind::PathRefused => Ok(()),
            written => written,
        }
    }
}
