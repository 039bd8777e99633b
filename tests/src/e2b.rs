//! A stack for E2B's SDKs: a gateway that any host name under the lab's domain leads to, and the examples' templates.

use crate::api::ADMIN_KEY;
use crate::lab::{Engine, Gateway, run_beside, source, tools};
use crate::online::Online;
use crate::stack::Stack;
use davit_shared::model::e2b::encode_key;
use serde_json::json;
use std::process::Command;

pub const STORE: (&str, &str) = ("DAVIT_STORE_URL", "file:///tmp/davit-lab/store");

/// The two ways in which an SDK is pointed at Davit.
#[derive(Clone, Copy, Debug)]
pub enum Addressing {
    /// `E2B_API_URL`, which is the edge, and `E2B_SANDBOX_URL`. Neither has TLS.
    Urls,
    /// `E2B_DOMAIN` alone, so that the gateway serves the control API too.
    Domain,
}

pub struct ForE2b {
    pub gateway: Gateway,
    pub online: Online,
}

impl ForE2b {
    pub async fn start() -> Self {
        let online = Online::with_settings(&[Engine::Docker26], &[STORE]).await;
        let gateway = Gateway::start_with_tls(&online.stack.lab, &online.stack.redis).await;
        Self { gateway, online }
    }

    pub fn stack(&self) -> &Stack {
        &self.online.stack
    }

    /// Builds an example as the manual says to. The lab has no mirror, so `image` has the packages already.
    async fn build(&self, template: &str, example: &str, image: &str, arguments: &[&str]) {
        let folder = source("examples/e2b").join(example);
        let mut build = self.stack().cli(&["template", "build", template]);
        build.arg(&folder).arg("--spec").arg(folder.join("template.yaml"));
        for argument in [&[&format!("IMAGE={image}"), "PACKAGES=curl git python3 sudo"], arguments].concat() {
            build.args(["--build-arg", argument]);
        }
        run_beside(&mut build).await.ok();
    }

    pub async fn build_base(&self) {
        self.build("base", "base", &self.stack().registry.push_debian("debian", json!({})).await, &[]).await;
    }

    pub async fn build_interpreter(&self) {
        let image = self.stack().registry.push_debian_with_folder("wheels", &tools().join("interpreter")).await;
        let offline = "PIP_OPTIONS=--no-index --find-links /wheels";
        self.build("code-interpreter-v1", "code-interpreter", &image, &[offline]).await;
        // On a busy machine, making this large image from its snapshot can take longer than `create` waits.
        self.stack().until_pool("code-interpreter-v1", 1).await;
    }

    /// A command that has the SDKs' variables, and trusts the lab's certificates.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, addressing: Addressing) -> Command {
        let (mut command, authority) = (self.stack().lab.command(program), &self.online.internet.authority);
        command.env("SSL_CERT_FILE", authority).env("NODE_EXTRA_CA_CERTS", authority);
        command.env("E2B_API_KEY", encode_key(ADMIN_KEY)).env("PYTHONDONTWRITEBYTECODE", "1");
        match addressing {
            Addressing::Urls => command
                .env("E2B_API_URL", format!("{}/e2b", self.stack().api.url))
                .env("E2B_SANDBOX_URL", "http://connect--0.apps.test"),
            Addressing::Domain => command.env("E2B_DOMAIN", "apps.test"),
        };
        command
    }

    /// Python, with the release of the SDK that `infra/setup.sh` installs as `oldest` or `newest`.
    pub fn python(&self, release: &str, addressing: Addressing) -> Command {
        self.command(tools().join(format!("e2b-{release}/bin/python")), addressing)
    }
}
