//! CPU, memory and durations. Each has many spellings and prints in one.

use super::scalar::scalar;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// `"1.5 Gi"` is `(1.5, "gi")`.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

/// Rounds up, but not for the error in a decimal fraction such as `0.07 * 1000`.
fn whole(amount: f64, text: &str) -> Result<u32, String> {
    let amount = (amount - 1e-6).ceil();
    if amount > f64::from(u32::MAX) {
        return Err(format!("`{text}` is too large"));
    }
    Ok(amount as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    pub millicores: u32,
}

impl Cpu {
    /// A bare number above this is more likely to be millicores or MHz with the unit left off.
    const MAX_BARE_CORES: f64 = 96.0;
}

scalar!(Cpu, [String, Number], "Cores (`0.5`), millicores (`500m`), or MHz at 1000 a core (`1500MHz`).");

impl FromStr for Cpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not an amount of CPU; write cores (0.5), millicores (500m) or 1500MHz");
        let (number, unit) = number_and_unit(text).ok_or_else(malformed)?;
        let millicores = match unit.as_str() {
            "" if number > Self::MAX_BARE_CORES => {
                return Err(format!("{number} is too large to be cores; did you mean `{number}m` or `{number}MHz`?"));
            }
            "" | "ghz" => number * 1000.0,
            "m" | "mhz" => number,
            _ => return Err(malformed()),
        };
        whole(millicores, text).map(|millicores| Self { millicores })
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cores = self.millicores / 1000;
        if self.millicores.is_multiple_of(1000) && f64::from(cores) <= Self::MAX_BARE_CORES {
            write!(f, "{cores}")
        } else {
            write!(f, "{}m", self.millicores)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory {
    pub mib: u32,
}

impl Memory {
    pub fn bytes(self) -> i64 {
        i64::from(self.mib) << 20
    }
}

scalar!(Memory, [String, Number], "A size such as `512Mi` or `2GB`. Units are binary, and a bare number is MiB.");

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not a size; write it like 512Mi or 2Gi");
        let (number, unit) = number_and_unit(text).ok_or_else(malformed)?;
        let mib = match unit.as_str() {
            "" | "m" | "mi" | "mb" | "mib" => number,
            "g" | "gi" | "gb" | "gib" => number * 1024.0,
            "t" | "ti" | "tb" | "tib" => number * 1024.0 * 1024.0,
            _ => return Err(malformed()),
        };
        whole(mib, text).map(|mib| Self { mib })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mib {
            mib if mib > 0 && mib.is_multiple_of(1024) => write!(f, "{}Gi", mib / 1024),
            mib => write!(f, "{mib}Mi"),
        }
    }
}

/// A duration, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

scalar!(Span, [String], "A duration such as `90s`, `5m` or `1h30m`.");

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if number_and_unit(text).is_some_and(|(number, unit)| number > 0.0 && unit.is_empty()) {
            return Err(format!("`{text}` needs a unit: ms, s, m, h or d"));
        }
        // In lower case, `5M` is minutes and not months.
        let duration = humantime::parse_duration(&text.to_lowercase()).ok();
        let millis = duration.and_then(|duration| u64::try_from(duration.as_millis()).ok());
        millis.map(Self::millis).ok_or_else(|| format!("`{text}` is not a duration; write it like 90s, 5m or 1h30m"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_millis();
        if rest == 0 {
            return f.write_str("0s");
        }
        for (unit, millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= millis {
                write!(f, "{}{unit}", rest / millis)?;
                rest %= millis;
            }
        }
        Ok(())
    }
}
