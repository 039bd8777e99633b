//! What a fleet could buy, of all that Hetzner sells. No I/O.

use super::state::Offering;
use davit_hetzner::{Pricing, ServerType};
use davit_shared::model::spec::{HetznerSpec, Name, unknown_word};
use davit_shared::model::time::Timestamp;

/// Returns the offerings, and warnings about what in the spec cannot be had.
pub fn offerings(
    spec: &HetznerSpec,
    types: &[ServerType],
    pricing: &Pricing,
    now: Timestamp,
) -> (Vec<Offering>, Vec<String>) {
    let (mut offerings, warnings) = match &spec.server_types {
        Some(names) => by_name(spec, names, types, now),
        None => by_size(spec, types, now),
    };
    for offering in &mut offerings {
        offering.price_per_hour += pricing.ipv4_per_hour(&offering.location).unwrap_or_default();
    }
    if spec.is_by_size() {
        // The sort is stable, so the spec's order of locations decides between equal prices.
        offerings.sort_by(|a, b| a.price_per_hour.total_cmp(&b.price_per_hour));
    }
    (offerings, warnings)
}

/// Server types get retired, so one missing type does not stop the others.
fn by_name(spec: &HetznerSpec, names: &[Name], types: &[ServerType], now: Timestamp) -> (Vec<Offering>, Vec<String>) {
    let (mut offerings, mut warnings) = (Vec::new(), Vec::new());
    for name in names {
        let Some(server_type) = types.iter().find(|known| known.name == name.as_str()) else {
            let known: Vec<_> = types.iter().map(|known| known.name.as_str()).collect();
            warnings.push(format!("hetzner.server_types: {}", unknown_word("server type", name.as_str(), &known)));
            continue;
        };
        for location in spec.locations.iter().map(Name::as_str) {
            match server_type.is_sold_in(location, now) {
                true => offerings.push(Offering::of(server_type, location)),
                false => warnings.push(format!("hetzner.locations: Hetzner does not sell {name} in `{location}`")),
            }
        }
    }
    (offerings, warnings)
}

fn by_size(spec: &HetznerSpec, types: &[ServerType], now: Timestamp) -> (Vec<Offering>, Vec<String>) {
    let (mut offerings, mut warnings) = (Vec::new(), Vec::new());
    for location in spec.locations.iter().map(Name::as_str) {
        // A type with no price would pass for the cheapest.
        let sold: Vec<_> =
            types.iter().filter(|it| it.is_sold_in(location, now) && it.price_per_hour(location).is_some()).collect();
        let in_range: Vec<_> = sold.iter().filter(|it| spec.admits(it.hardware())).collect();
        if sold.is_empty() {
            warnings.push(format!("hetzner.locations: Hetzner sells no server in `{location}`"));
        } else if in_range.is_empty() {
            let arch = spec.arch();
            warnings.push(format!(
                "hetzner: no {arch} server that Hetzner sells in `{location}` fits `cpu`, `memory` and `cpu_type`"
            ));
        }
        offerings.extend(in_range.into_iter().map(|server_type| Offering::of(server_type, location)));
    }
    (offerings, warnings)
}
