//! Reads a node's firewall as `iptables-save` prints it, to tell whether `firewall.sh` has anything to mend. No I/O.

use crate::policies::Chains;

/// Prints the files that `firewall.sh` takes the resolvers from, then the rules, and then a line that shows that none was
/// cut off.
pub const SCRIPT: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    cat /etc/docker/daemon.json /etc/resolv.conf /run/systemd/resolve/resolv.conf 2>/dev/null
    printf '\n*rules\n'
    { iptables-save || sudo -n iptables-save; } 2>/dev/null && echo '*end'"#;

/// The node's own chains that decide whether a packet gets to Davit's.
const HOOKS: [&str; 4] = ["PREROUTING", "INPUT", "FORWARD", "DOCKER-USER"];
/// A container's chain is named by these many digits of its MAC address.
const MAC_DIGITS: usize = 12;

pub struct SavedRules {
    /// A digest of the resolvers' files, and of the rules that are the same for all containers.
    pub shared: blake3::Hash,
    pub chains: Chains,
}

/// A line's chain, and the line as `iptables -S` would print it.
fn chain_of(line: &str) -> Option<(&str, String)> {
    let mut words = line.split(' ');
    match words.next()? {
        "-A" => Some((words.next()?, line.into())),
        first => first.strip_prefix(':').map(|chain| (chain, format!("-N {chain}"))),
    }
}

impl SavedRules {
    /// `sandboxes` and `prefix` are as `firewall.sh` takes them.
    pub fn parse(printed: &str, sandboxes: &str, prefix: &str) -> Option<Self> {
        let (files, rules) = printed.strip_suffix("*end\n")?.rsplit_once("\n*rules\n")?;
        let (mut shared, mut own, mut table) = (vec![files.to_owned()], Vec::new(), "");
        for line in rules.lines() {
            table = line.strip_prefix('*').unwrap_or(table);
            // From version 28, Docker has a rule in the table `raw` for each container.
            let Some((chain, rule)) = chain_of(line).filter(|_| table != "raw") else { continue };
            let rest = chain.strip_prefix(prefix);
            let is_containers = rest.is_some_and(|it| it.len() == MAC_DIGITS && u64::from_str_radix(it, 16).is_ok());
            let is_declaration = rule.starts_with("-N");
            if !is_containers && (rest != Some("policies") || is_declaration) {
                let is_relevant = rest.is_some() || chain == sandboxes || HOOKS.contains(&chain);
                shared.extend(is_relevant.then(|| format!("{table} {rule}")));
            }
            if table == "mangle" && rest.is_some_and(|rest| is_declaration || rest == "policies") {
                own.push(rule);
            }
        }
        let chains = Chains::parse(prefix, &Vec::from_iter(own.iter().map(String::as_str)));
        Some(Self { shared: blake3::hash(shared.join("\n").as_bytes()), chains })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = "nameserver 192.0.2.1\n\n*rules\n# Generated on Monday\n*mangle\n:PREROUTING ACCEPT [1:60]\n\
        :dv-policies - [0:0]\n:dv-0a0000000001 - [0:0]\n-A PREROUTING -i davit -j dv-enter\n\
        -A dv-0a0000000001 -d 10.0.0.0/8 -g dv-allow\n\
        -A dv-policies -m mac --mac-source 0a:00:00:00:00:01 -m comment --comment v1 -g dv-0a0000000001\n\
        -A dv-policies -m comment --comment whole\nCOMMIT\n\
        *filter\n-A FORWARD -j DOCKER-USER\n-A DOCKER -d 172.18.0.2/32 -j ACCEPT\n-A davit -j dv-reject\n\
        -A dv-reject -j REJECT\nCOMMIT\n*end\n";

    fn parse(from: &str, to: &str) -> Option<SavedRules> {
        assert!(PRINTED.contains(from));
        SavedRules::parse(&PRINTED.replace(from, to), "davit", "dv-")
    }

    #[test]
    fn the_digest_follows_what_the_script_would_mend_and_not_what_each_container_brings() {
        let first = parse("", "").unwrap();
        assert!(first.chains.is_whole && first.chains.versions["0a:00:00:00:00:01"] == "v1");
        for (from, to) in [("Monday", "Friday"), ("[1:60]", "[2:90]"), ("172.18.0.2", "172.18.0.3"), ("0001", "0002")] {
            assert_eq!(parse(from, to).unwrap().shared, first.shared, "{from}");
        }
        let breaches = [
            ("192.0.2.1", "192.0.2.2"),
            ("-A FORWARD", "-A FORWARD -j ACCEPT\n-A FORWARD"),
            ("-A PREROUTING -i davit -j dv-enter\n", ""),
            ("-A davit -j dv-reject\n", ""),
            ("-A dv-reject -j REJECT\n", ""),
            (":dv-policies - [0:0]\n", ""),
        ];
        for (from, to) in breaches {
            assert_ne!(parse(from, to).unwrap().shared, first.shared, "{from}");
        }
        assert!(parse("*end\n", "").is_none());
    }
}
