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

/// Whether each hook begins with a jump to Davit's chains, and nothing in `FORWARD` accepts ahead of `DOCKER-USER`.
fn is_attached(rules: &[String], is_ours: impl Fn(&str) -> bool) -> bool {
    let targets = |hook: &str| {
        let start = format!("{} ", hook.replace(' ', " -A "));
        Vec::from_iter(rules.iter().filter(|rule| rule.starts_with(&start)).filter_map(|rule| rule.rsplit(' ').next()))
    };
    let hooks = ["mangle PREROUTING", "nat PREROUTING", "filter INPUT", "filter DOCKER-USER"];
    let deciding = targets("filter FORWARD").into_iter().find(|target| ["ACCEPT", "DOCKER-USER"].contains(target));
    deciding == Some("DOCKER-USER") && hooks.iter().all(|hook| targets(hook).first().is_some_and(|it| is_ours(it)))
}

impl SavedRules {
    /// `None` if the rules are cut off, or do not lead to Davit's chains. `sandboxes` and `prefix` are as `firewall.sh` takes
    /// them.
    pub fn parse(printed: &str, sandboxes: &str, prefix: &str) -> Option<Self> {
        let (files, rules) = printed.strip_suffix("*end\n")?.rsplit_once("\n*rules\n")?;
        let is_ours = |chain: &str| chain == sandboxes || chain.starts_with(prefix);
        let (mut shared, mut own, mut table) = (Vec::new(), Vec::new(), "");
        for line in rules.lines() {
            table = line.strip_prefix('*').unwrap_or(table);
            // From version 28, Docker has a rule in the table `raw` for each container.
            let Some((chain, rule)) = chain_of(line).filter(|_| table != "raw") else { continue };
            let (rest, is_declaration) = (chain.strip_prefix(prefix), rule.starts_with("-N"));
            let is_for_one = rest.is_some_and(|it| it.len() == MAC_DIGITS && u64::from_str_radix(it, 16).is_ok())
                || rest == Some("policies") && rule.contains(" --mac-source ");
            if !is_for_one && (is_ours(chain) || HOOKS.contains(&chain)) {
                shared.push(format!("{table} {rule}"));
            }
            if table == "mangle" && rest.is_some_and(|rest| is_declaration || rest == "policies") {
                own.push(rule);
            }
        }
        let chains = Chains::parse(prefix, &Vec::from_iter(own.iter().map(String::as_str)));
        let digest = blake3::hash(format!("{files}{}", shared.join("\n")).as_bytes());
        is_attached(&shared, is_ours).then_some(Self { shared: digest, chains })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = "nameserver 192.0.2.1\n\n*rules\n# Generated on Monday\n*mangle\n:PREROUTING ACCEPT [1:60]\n\
        :dv-policies - [0:0]\n:dv-0a0000000001 - [0:0]\n-A PREROUTING -i davit -j dv-enter\n\
        -A dv-0a0000000001 -d 10.0.0.0/8 -g dv-allow\n\
        -A dv-policies -m mac --mac-source 0a:00:00:00:00:01 -m comment --comment v1 -g dv-0a0000000001\n\
        -A dv-policies -m comment --comment whole\nCOMMIT\n*nat\n-A PREROUTING -i davit -j dv-proxy\nCOMMIT\n\
        *filter\n-A INPUT -i davit -j davit\n-A FORWARD -j DOCKER-USER\n-A DOCKER -d 172.18.0.2/32 -j ACCEPT\n\
        -A DOCKER-USER -i davit -j davit\n-A davit -j dv-reject\n-A dv-reject -j REJECT\nCOMMIT\n*end\n";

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
        let gone = ["192.0.2.1", "-A davit -j dv-reject", "-A dv-reject -j REJECT", "-A dv-policies -m comment"];
        for from in gone {
            assert_ne!(parse(from, "").unwrap().shared, first.shared, "{from}");
        }
    }

    #[test]
    fn rules_that_are_cut_off_or_that_a_packet_can_get_round_have_no_digest() {
        for hook in ["PREROUTING", "INPUT", "FORWARD", "DOCKER-USER"].map(|hook| format!("-A {hook} ")) {
            assert!(parse(&hook, &format!("{hook}-j ACCEPT\n{hook}")).is_none(), "{hook}");
            assert!(parse(&hook, "-A OTHER ").is_none(), "{hook}");
        }
        assert!(parse("*end\n", "").is_none());
    }
}
