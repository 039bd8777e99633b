//! `davit usage`.

use crate::client::Client;
use crate::output::{self, or_dash};
use anyhow::Result;
use clap::Args;
use davit_shared::model::api::{UsageItem, UsageReport};

const SECONDS: [&str; 7] = [
    "running_seconds",
    "paused_seconds",
    "cpu_seconds",
    "memory_mib_seconds",
    "disk_mib_seconds",
    "root_disk_mib_seconds",
    "cpu_used_seconds",
];
const HOURS: [&str; 7] = ["RUNNING H", "PAUSED H", "CORE H", "MEMORY GIB H", "DISK GIB H", "ROOT GIB H", "USED CORE H"];
const GIB_HOUR: f64 = 3600.0 * 1024.0;
const PER_HOUR: [f64; 7] = [3600.0, 3600.0, 3600.0, GIB_HOUR, GIB_HOUR, GIB_HOUR, 3600.0];

#[derive(Args)]
pub struct UsageOptions {
    /// The start of the period, as a date or a time [default: the start of the month, in UTC]
    #[arg(long)]
    from: Option<String>,
    /// The end of the period, as a date or a time, which is not included [default: now]
    #[arg(long)]
    to: Option<String>,
    /// The time that each row covers: `hour` or `day` [default: day]
    #[arg(long)]
    bucket: Option<String>,
    /// What to group by: label.KEY, resource, name or kind; may be repeated
    #[arg(short, long, value_delimiter = ',')]
    group_by: Vec<String>,
    /// Print CSV, in seconds
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn figures(item: &UsageItem) -> [f64; 7] {
    [
        item.running_seconds,
        item.paused_seconds,
        item.cpu_seconds,
        item.memory_mib_seconds,
        item.disk_mib_seconds,
        item.root_disk_mib_seconds,
        item.cpu_used_seconds,
    ]
}

/// Puts `'` before a value that a spreadsheet would take for a formula, quoted or not.
fn as_text(value: &str) -> String {
    if value.trim_start().starts_with(['=', '+', '-', '@']) || value.starts_with(['\t', '\r']) {
        format!("'{value}")
    } else {
        value.into()
    }
}

fn print_csv(group_by: &[String], items: &[UsageItem]) -> std::io::Result<()> {
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(std::io::stdout());
    csv.write_record(["start"].into_iter().chain(group_by.iter().map(String::as_str)).chain(SECONDS))?;
    for item in items {
        let group = group_by.iter().map(|key| as_text(item.group[key].as_deref().unwrap_or_default()));
        csv.write_record(
            [item.start.0.to_string()].into_iter().chain(group).chain(figures(item).map(|it| it.to_string())),
        )?;
    }
    csv.flush()
}

pub async fn show(client: &Client, options: &UsageOptions) -> Result<()> {
    let UsageOptions { from, to, bucket, group_by, .. } = options;
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let given = [("from", from), ("to", to), ("bucket", bucket), ("cursor", &cursor)];
        let groups: Vec<_> = group_by.iter().map(|key| ("group_by", key)).collect();
        let page: UsageReport = client.send(client.get(&["usage"]).query(&given).query(&groups)).await?;
        items.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    if client.json {
        return output::json(&items);
    }
    if options.csv {
        return Ok(print_csv(group_by, &items)?);
    }
    let row = |item: &UsageItem| {
        let group: Vec<_> = group_by.iter().map(|key| or_dash(item.group[key].as_ref())).collect();
        std::array::from_fn(|column| match column {
            0 => item.start.0.strftime("%F %R").to_string(),
            1 => or_dash(Some(group.join(" "))),
            _ => format!("{:.3}", figures(item)[column - 2] / PER_HOUR[column - 2]),
        })
    };
    let [running, paused, cpu, memory, disk, root, used] = HOURS;
    output::table(Some(["START (UTC)", "GROUP", running, paused, cpu, memory, disk, root, used]), items.iter().map(row))
}
