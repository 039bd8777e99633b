//! `DAVIT_DOMAIN`, and the names that are generated under it. The edge shows them and gateways route by them, so
//! each name is worked out from its resource alone, and no two resources can have the same name.

use crate::model::id::Id;
use crate::model::record::Project;
use crate::model::spec::{Host, PortNumber};
use crate::model::vocabulary::Kind;
use std::str::FromStr;

/// The separator between a label's parts.
const SEPARATOR: &str = "--";
/// This length leaves space for a port in one DNS label.
const LONGEST_LABEL: usize = 56;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    pub host: Host,
    pub is_https: bool,
    pub port: Option<PortNumber>,
}

impl FromStr for Domain {
    type Err = String;

    /// Parses a domain such as `apps.example.com`, with a scheme or a port if its URLs are not to have the usual ones.
    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let rest = rest.trim_end_matches('/').trim_start_matches("*.");
        let (host, port) = rest.split_once(':').map_or((rest, None), |(host, port)| (host, Some(port)));
        let form = |_| "must be a domain, as in `apps.example.com` or `http://localhost:7481`".to_owned();
        let (host, port): (Host, _) = (host.parse().map_err(form)?, port.map(str::parse).transpose().map_err(form)?);
        let is_https = match scheme {
            None => host.as_str().rsplit('.').next() != Some("localhost"),
            Some("http" | "https") => scheme == Some("https"),
            Some(_) => return Err(form(String::new())),
        };
        Ok(Self { host, is_https, port })
    }
}

impl Domain {
    /// `port` is the container's port, or `None` for its first port that speaks HTTP.
    pub fn url(&self, label: &str, port: Option<u16>) -> String {
        let scheme = if self.is_https { "https" } else { "http" };
        let inner = port.map(|port| format!("{SEPARATOR}{port}")).unwrap_or_default();
        format!("{scheme}://{label}{inner}.{}", self.authority())
    }

    /// The domain, with its port if it has one.
    pub fn authority(&self) -> String {
        self.port.map_or_else(|| self.host.to_string(), |PortNumber(port)| format!("{}:{port}", self.host))
    }

    /// The URL under which the gateway serves the tokens that `connect` gives. Its port is 0, so that no resource can
    /// have its name. Not every client finds a name below `localhost`, so that domain is used as it is.
    pub fn connect_url(&self) -> String {
        let url = self.url("connect", Some(0));
        if self.host.as_str() == "localhost" { url.replace("connect--0.", "") } else { url }
    }

    /// Whether a request for this host name is for [`Self::connect_url`].
    pub fn is_for_connecting(&self, host: &str) -> bool {
        self.split(host) == Some(("connect", Some(0))) || host == "localhost" && self.host.as_str() == host
    }

    /// The label and the port in a host name, if the name is a generated one.
    pub fn split<'a>(&self, host: &'a str) -> Option<(&'a str, Option<u16>)> {
        let label = host.strip_suffix(self.host.as_str())?.strip_suffix('.').filter(|label| !label.contains('.'))?;
        let with_port = label.rsplit_once(SEPARATOR).and_then(|(label, port)| Some((label, Some(port.parse().ok()?))));
        Some(with_port.unwrap_or((label, None)))
    }

    /// Whether no service may ask for this name.
    pub fn reserves(&self, host: &Host) -> bool {
        self.split(host.as_str()).is_some()
    }
}

/// A resource's DNS label. A service's label is its name and its project's name, where those are unambiguous.
/// Every other label is the resource's id.
pub fn label(project: &Project, kind: &Kind, id: &Id, name: &str) -> String {
    let named = match project.as_str() {
        _ if *project == Project::default() => name.to_owned(),
        project => format!("{name}{SEPARATOR}{project}"),
    };
    let is_ambiguous = [name, project.as_str()].iter().any(|part| part.contains(SEPARATOR))
        || project.as_str().bytes().all(|b| b.is_ascii_digit())
        || ["sbx-", "svc-", "flw-", "xn--"].iter().any(|start| named.starts_with(start));
    if *kind == Kind::Service && !is_ambiguous && named.len() <= LONGEST_LABEL { named } else { id.to_name() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::Name;

    #[test]
    fn a_domain_gives_urls_that_split_back_into_their_parts() {
        for (setting, url) in [
            ("Apps.Example.com.", "https://web--81.apps.example.com"),
            ("*.apps.example.com", "https://web--81.apps.example.com"),
            ("localhost:7481", "http://web--81.localhost:7481"),
            ("http://apps.test/", "http://web--81.apps.test"),
        ] {
            let domain: Domain = setting.parse().unwrap();
            assert_eq!(domain.url("web", Some(81)), url);
            assert_eq!(domain.split(url.split([':', '/']).nth(3).unwrap()), Some(("web", Some(81))));
        }
        let domain: Domain = "apps.test".parse().unwrap();
        assert_eq!(domain.split("web--acme.apps.test"), Some(("web--acme", None)));
        assert!(["apps.test", "a.b.apps.test", "myapps.test"].iter().all(|host| domain.split(host).is_none()));
        assert!(["ftp://a", "a:b", "a/b", "10.0.0.1", ""].iter().all(|bad| bad.parse::<Domain>().is_err()));
    }

    #[test]
    fn no_name_or_project_gives_a_label_that_could_be_anothers() {
        let of = |project: &str, name: &str| {
            label(&project.parse::<Name>().unwrap().into(), &Kind::Service, &"svc_1".into(), name)
        };
        assert_eq!([of("default", "web"), of("acme", "web")], ["web", "web--acme"]);
        let long = "a".repeat(52);
        for (project, name) in [
            ("default", "web--acme"),
            ("a--b", "x"),
            ("8080", "web"),
            ("default", "sbx-1"),
            ("a", "xn"),
            ("acme", &long),
        ] {
            assert_eq!(of(project, name), "svc-1", "{project} {name}");
        }
    }
}
