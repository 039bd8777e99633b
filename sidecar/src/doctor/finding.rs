//! What one check found. `davit doctor` and `davit up` both report these.

use anyhow::{Result, ensure};
use davit_cli::output;
use serde::Serialize;
use std::fmt::Display;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
    Skipped,
}

impl Verdict {
    fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "FAILED",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub verdict: Verdict,
    pub detail: String,
    /// How to fix the problem. `None` where `detail` already says how, or no fix is needed.
    pub fix: Option<String>,
}

pub fn found(verdict: Verdict, check: &str, detail: impl Display) -> Finding {
    Finding { check: check.into(), verdict, detail: format!("{detail:#}"), fix: None }
}

pub fn failed(check: &str, cause: impl Display, fix: impl Display) -> Finding {
    Finding { fix: Some(fix.to_string()), ..found(Verdict::Failed, check, cause) }
}

pub fn judged(check: &str, outcome: Result<impl Display, impl Display>, fix: &str) -> Finding {
    outcome.map_or_else(|cause| failed(check, cause, fix), |detail| found(Verdict::Ok, check, detail))
}

pub fn print(findings: &[Finding]) -> Result<()> {
    for Finding { check, verdict, detail, fix } in findings {
        let fix = fix.as_ref().map(|fix| format!("\n{:9}Fix: {fix}", "")).unwrap_or_default();
        output::line(&format!("{:9}{check}: {detail}{fix}", verdict.as_str()))?;
    }
    Ok(())
}

pub fn require_passed(findings: &[Finding]) -> Result<()> {
    let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}
