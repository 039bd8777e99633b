//! URLs and IP addresses: reading them, and telling which addresses are public.

use ipnet::IpNet;
use std::net::IpAddr;
use std::sync::LazyLock;
use url::Url;

/// Special-purpose ranges, inside IPv4 and inside IPv6's global unicast block.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    [
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "2001::/23",
        "2001:db8::/32",
        "2002::/16",
        "3fff::/20",
    ]
    .iter()
    .map(|range| range.parse().expect("a valid range"))
    .collect()
});

pub fn is_public(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let unicast = match address {
        IpAddr::V4(_) => true,
        IpAddr::V6(v6) => v6.segments()[0] & 0xe000 == 0x2000,
    };
    unicast && !RESERVED.iter().any(|range| range.contains(&address))
}

pub fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Parses a comma-separated list of CIDRs or single addresses.
pub fn address_ranges(list: &str) -> Result<Vec<IpNet>, String> {
    let range = |text: &str| {
        let range = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        range.ok_or_else(|| format!("`{text}` is not a CIDR, such as 10.0.0.0/8"))
    };
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::is_public;

    #[test]
    fn only_globally_routed_addresses_are_public() {
        for public in ["1.1.1.1", "172.32.0.1", "2a01:4f8::1", "::ffff:8.8.8.8"] {
            assert!(is_public(public.parse().unwrap()), "{public}");
        }
        let others = "0.0.0.0 10.0.0.7 100.64.0.1 127.0.0.1 169.254.169.254 172.31.0.1 192.168.1.1 \
            255.255.255.255 :: ::1 fd00::1 fe80::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        for other in others.split_whitespace() {
            assert!(!is_public(other.parse().unwrap()), "{other}");
        }
    }
}
