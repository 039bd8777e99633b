//! What turns a new machine into a node: `bootstrap.sh`, with its settings filled in.

use crate::model::address::http_url;
use crate::model::id::Id;
use crate::model::shell::quoted;
use crate::model::spec::NodeSetup;
use data_encoding::{BASE64, HEXLOWER};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use url::Url;

const SCRIPT: &str = include_str!("bootstrap.sh");
const BLANKS: &str = "name='' login='' keys='' setup='' setup_seconds='' join_url='' token='' gvisor='' disk_quota=''";
const PATH_ON_SERVER: &str = "/var/lib/davit/bootstrap";
/// The flags that a Docker runtime has to give `runsc`. Without the first, a container's writes are lost when it stops;
/// without the second, it misses files that are copied in; and without the third, it cannot reach Docker's resolver.
pub const GVISOR_FLAGS: [&str; 3] = ["--overlay2=none", "--file-access=shared", "--network=host"];

/// Where new servers report in.
#[derive(Clone)]
pub struct Callback {
    pub url: Url,
    pub secret: String,
}

impl Callback {
    /// A server's join token.
    /// It is the same each time, since an order that got no answer is placed again under the same server name.
    pub fn token(&self, installation: &Id, server: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.secret.as_bytes()).expect("HMAC takes a key of any length");
        HEXLOWER.encode(&mac.chain_update(format!("{installation}:{server}")).finalize().into_bytes())
    }
}

/// The URL that machines report to, from the API's address with or without `/v1/join`.
pub fn join_url(text: &str) -> Result<Url, &'static str> {
    let mut url = http_url(text).ok_or("must begin with http:// or https://")?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/v1/join").to_owned();
    url.set_path(&format!("{base}/v1/join"));
    Ok(url)
}

pub struct Bootstrap<'a> {
    pub name: &'a str,
    pub login: &'a str,
    pub keys: &'a [String],
    pub setup: Option<&'a NodeSetup>,
    pub installs_gvisor: bool,
    /// Whether Docker's folder is put on XFS with project quotas, which takes most of the machine's disk.
    pub makes_disk_quota: bool,
    /// The join URL and the join token. Without them the report is only left on the machine.
    pub report_to: Option<(&'a Url, &'a str)>,
}

impl Bootstrap<'_> {
    pub fn script(&self) -> String {
        let (url, token) = self.report_to.map(|(url, token)| (url.as_str(), token)).unwrap_or_default();
        let setup = self.setup.map(|setup| BASE64.encode(setup.script.as_str().as_bytes())).unwrap_or_default();
        let seconds = self.setup.map_or(0.0, |setup| setup.timeout().0.as_secs_f64()).to_string();
        let settings = [
            ("name", self.name),
            ("login", self.login),
            ("keys", &self.keys.join("\n")),
            ("setup", &setup),
            ("setup_seconds", &seconds),
            ("join_url", url),
            ("token", token),
            ("gvisor", &if self.installs_gvisor { GVISOR_FLAGS.join(" ") } else { String::new() }),
            ("disk_quota", if self.makes_disk_quota { "yes" } else { "" }),
        ];
        SCRIPT.replacen(BLANKS, &settings.map(|(name, value)| format!("{name}={}", quoted(value))).join("\n"), 1)
    }

    /// The cloud-init config, in JSON, which is YAML too.
    /// The user's script is in base64, so none of it is read as JSON or YAML.
    pub fn cloud_config(&self) -> String {
        let config = json!({
            "ssh_pwauth": false,
            "write_files": [{"path": PATH_ON_SERVER, "permissions": "0700", "content": self.script()}],
            "runcmd": [["sh", PATH_ON_SERVER]],
        });
        format!("#cloud-config\n{config:#}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_setup_script_fits_hetzners_user_data() {
        let setup = serde_json::from_str(&json!({"script": "'".repeat(16 * 1024)}).to_string()).unwrap();
        let (url, long) = (join_url(&format!("https://{}.example.com", "a".repeat(63))).unwrap(), "a".repeat(64));
        // These keys are as long as 4,096-bit RSA keys.
        let keys = ["k".repeat(730), "k".repeat(730)];
        let bootstrap = Bootstrap {
            name: &long,
            login: "root",
            keys: &keys,
            setup: Some(&setup),
            installs_gvisor: true,
            makes_disk_quota: true,
            report_to: Some((&url, &long)),
        };
        assert!((24 * 1024..=32 * 1024).contains(&bootstrap.cloud_config().len()));
    }

    #[test]
    fn a_join_url_may_be_the_apis_or_the_routes() {
        for given in ["https://a.dev/davit", "https://a.dev/davit/", "https://a.dev/davit/v1/join"] {
            assert_eq!(join_url(given).unwrap().as_str(), "https://a.dev/davit/v1/join");
        }
    }
}
