//! After a change of `DAVIT_SECRET_KEY`, seals with it what was sealed with an earlier key.

use super::{PassOn, Report, report};
use crate::Services;
use davit_engine::WorkError;
use davit_shared::model::keyring::KeyError;
use davit_shared::policy::sidecars::Dependency;

pub async fn pass(services: &Services) -> anyhow::Result<Report> {
    let keyring = &services.options.keyring;
    let Some(key) = keyring.current_id() else { return Ok(report([("resealed", 0)])) };
    let (mut resealed, mut first_problem, mut cursor) = (0, None, "0".to_owned());
    loop {
        let page = services.store.stale_seals(key, &cursor).await?;
        for stale in &page.stale {
            match keyring.open(&stale.project, &stale.name, &stale.version.sealed) {
                Ok(value) => {
                    services.store.reseal(stale, &keyring.seal(&stale.project, &stale.name, &value)?).await?;
                    resealed += 1;
                }
                Err(why) => {
                    if let KeyError::UnknownKey(id) = &why
                        && let Err(WorkError::PassOn) = services.pass_on(Dependency::SecretKey(id.clone()), &why).await
                    {
                        return Err(PassOn.into());
                    }
                    first_problem =
                        first_problem.or(Some(anyhow::anyhow!("cannot read secret `{}`: {why}", stale.name)))
                }
            }
        }
        if page.cursor == "0" {
            return first_problem.map_or(Ok(report([("resealed", resealed)])), Err);
        }
        cursor = page.cursor;
    }
}
