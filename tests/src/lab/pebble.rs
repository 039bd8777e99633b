//! Pebble, which is Let's Encrypt's own ACME server for tests. It validates each challenge for real, on ports 80 and 443.

use super::zones::{CLOUDFLARE, HETZNER, NAME_SERVER};
use super::{Lab, Process, run};
use reqwest::Certificate;
use serde_json::json;
use std::time::Duration;

const DIRECTORY: &str = "https://10.88.0.1:14000/dir";
/// The authority of the certificate that Pebble's own API has.
pub const OWN_AUTHORITY: &str = "/tmp/davit-lab/pebble-authority.pem";

pub struct Pebble {
    process: Process,
}

impl Pebble {
    /// The root of the certificates that it issues.
    pub const ROOT: &str = "/tmp/davit-lab/root.pem";
    /// What points a gateway at Pebble, and at the stand-ins for DNS.
    pub const SETTINGS: [(&str, &str); 4] = [
        ("DAVIT_ACME_DIRECTORY", DIRECTORY),
        ("SSL_CERT_FILE", OWN_AUTHORITY),
        ("CLOUDFLARE_API_BASE_URL", CLOUDFLARE),
        ("HCLOUD_ENDPOINT", HETZNER),
    ];

    /// Starts Pebble, which then issues certificates that last for `life`.
    pub async fn start(lab: &Lab, life: Duration) -> Self {
        let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -subj /CN=lab -keyout pebble-authority.key -out pebble-authority.pem
            $new -subj /CN=pebble -keyout pebble.key -out pebble.pem -CA pebble-authority.pem -CAkey pebble-authority.key \
              -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:10.88.0.1";
        run(lab.command("sh").args(["-ec", script])).ok();
        let config = json!({"pebble": {
            "listenAddress": "0.0.0.0:14000", "managementListenAddress": "127.0.0.1:15000",
            "certificate": "pebble.pem", "privateKey": "pebble.key",
            "httpPort": 80, "tlsPort": 443, "certificateValidityPeriod": life.as_secs(),
        }});
        let mut command = lab.command("pebble");
        command.arg("-config").arg(lab.write("pebble.json", config.to_string()));
        command.args(["-strict", "-dnsserver", &format!("{NAME_SERVER}:53")]);
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0"), ("PEBBLE_AUTHZREUSE", "0")]);
        let mut process = lab.spawn("pebble", &mut command);
        process.until_listening("127.0.0.1", 15000).await;
        process.until_listening("127.0.0.1", 14000).await;
        let own = Certificate::from_pem(&std::fs::read(OWN_AUTHORITY).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([own]).build().unwrap();
        let root = client.get("https://127.0.0.1:15000/roots/0").send().await.unwrap().bytes().await.unwrap();
        std::fs::write(Self::ROOT, root).unwrap();
        Self { process }
    }

    pub fn root() -> Certificate {
        Certificate::from_pem(&std::fs::read(Self::ROOT).unwrap()).unwrap()
    }

    pub fn orders(&self) -> usize {
        self.process.log().matches("Added order").count()
    }

    pub fn issued(&self) -> usize {
        self.process.log().matches("Issued certificate serial").count()
    }

    pub fn accounts(&self) -> usize {
        self.process.log().matches("accounts in memory").count()
    }
}
