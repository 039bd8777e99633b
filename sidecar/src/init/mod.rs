//! `davit init`: the files for the machine that runs Redis, a sidecar and a gateway, with new keys in them.

pub(crate) mod acl;
pub(crate) mod folder;
pub(crate) mod layout;

pub use acl::{SCRIPT_COMMANDS, USERS, acl_rule};

use anyhow::{Context, Result, anyhow, ensure};
use davit_shared::model::address::http_url;
use davit_shared::model::domain::Domain;
use davit_shared::model::spec::Host;
use folder::{FILES, Folder, State};
use layout::Layout;
use std::fs::{self, Permissions};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// The folder to create, which must not exist yet
    #[arg(default_value = "davit-host")]
    pub folder: PathBuf,
    /// The public name of the machine, by which the Worker reaches its Redis
    #[arg(long, value_name = "HOST")]
    pub redis_host: Host,
    /// The domain that services' and sandboxes' host names are under, such as apps.example.com
    #[arg(long)]
    pub domain: Option<String>,
    /// Have the gateway take ports 80 and 443 and obtain all certificates, in place of a proxy and certbot
    #[arg(long)]
    pub acme: bool,
    /// The machine's address on the nodes' private network, for stable ports and `requires`
    #[arg(long, value_name = "IP", value_parser = private_address)]
    pub private_address: Option<IpAddr>,
}

/// Stable ports ask for no token, so they must not be on a public address.
pub(crate) fn private_address(text: &str) -> Result<IpAddr, String> {
    let address: IpAddr = text.parse().map_err(|_| "must be an IP address")?;
    let is_private = !davit_shared::model::address::is_public(address) && !address.is_unspecified();
    is_private.then_some(address).ok_or_else(|| "must be a private address, since stable ports ask for no token".into())
}

/// Whether a value means the same to compose, systemd and a shell with no quotes around it.
pub(crate) fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_+=,@%".contains(&byte))
}

pub(crate) fn check_url(url: Option<&str>) -> Result<()> {
    let is_good = url.is_none_or(|it| http_url(it).is_some() && is_plain(it));
    ensure!(is_good, "--url: must be like https://davit.example.workers.dev");
    Ok(())
}

pub(crate) fn parse_domain(text: &str) -> Result<Domain> {
    let domain = text.parse().map_err(|why| anyhow!("--domain: {why}"))?;
    ensure!(is_plain(text), "--domain: must be like apps.example.com");
    Ok(domain)
}

/// The folder appears whole or not at all, and keys that exist are never replaced.
pub fn write(options: &Options, url: Option<&str>) -> Result<()> {
    check_url(url)?;
    options.domain.as_deref().map(parse_domain).transpose()?;
    let layout = Layout {
        is_behind_proxy: !options.acme,
        redis_host: Some(options.redis_host.clone()),
        tcp_address: options.private_address,
        ..Layout::default()
    };
    let (path, mut folder) = (std::path::absolute(&options.folder)?, Folder::with_new_keys()?);
    folder.configure(
        &State { layout, worker_url: url.map(Into::into), ..State::default() },
        options.domain.as_deref(),
        url,
    )?;
    ensure!(!path.exists(), "{} exists, and may hold keys that are in use; name a new folder", path.display());
    let write = || {
        let parent = path.parent().unwrap_or(Path::new("/"));
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        for (name, _, mode) in FILES {
            fs::write(draft.path().join(name), folder.text(name))?;
            fs::set_permissions(draft.path().join(name), Permissions::from_mode(mode))?;
        }
        fs::create_dir(draft.path().join("tls"))?;
        fs::set_permissions(draft.path().join("tls"), Permissions::from_mode(0o755))?;
        fs::rename(draft.path(), &path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
