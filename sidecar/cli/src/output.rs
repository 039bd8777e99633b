//! Printing. Results go to standard output, and progress to standard error. A pipe gets plain lines.

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use console::{Term, style};
use davit_shared::model::spec::Span;
use davit_shared::model::time::{Moment, Timestamp};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

const SPIN: Duration = Duration::from_millis(100);

static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Names, labels and logs are other people's text, and must not reach a terminal as commands.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && !matches!(c, '\n' | '\t') { '\u{fffd}' } else { c }).collect()
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(text))?)
}

pub fn progress(text: &str) {
    SPINNERS.suspend(|| eprintln!("{}", printable(text)));
}

/// What one job is doing. On a terminal that is one line, which is cleared when the `Activity` is dropped.
pub struct Activity {
    title: String,
    spinner: ProgressBar,
}

impl Activity {
    pub fn of(title: String) -> Self {
        let look = ProgressStyle::with_template("{spinner:.cyan} {elapsed:>3} {prefix:.bold} {wide_msg}");
        let spinner = ProgressBar::new_spinner().with_style(look.expect("the template is sound"));
        let spinner = SPINNERS.add(spinner.with_prefix(printable(&title)).with_finish(ProgressFinish::AndClear));
        Self { title, spinner }
    }

    pub fn say(&self, news: &str) {
        if self.spinner.is_hidden() {
            return progress(&format!("{}: {news}", self.title));
        }
        self.spinner.set_message(printable(news).replace('\n', " "));
        self.spinner.enable_steady_tick(SPIN);
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

pub fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    let Some((_, width)) = Term::stdout().size_checked() else { return line(&table.trim_fmt()) };
    let text = printable(&table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width).trim_fmt());
    let (head, rows) = text.split_at(header.map_or(0, |_| text.find('\n').unwrap_or(text.len())));
    Ok(writeln!(io::stdout(), "{}{rows}", style(head).bold())?)
}

/// Whether the error is a closed pipe, as in `davit ps | head`.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// How long ago `time` was, in the largest unit that fits.
pub fn age(time: Timestamp) -> String {
    let seconds = Moment::now().since(time.into()).as_secs();
    let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    Span::seconds(seconds / unit * unit).to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}
