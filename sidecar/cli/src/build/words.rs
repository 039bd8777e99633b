//! The words of a Dockerfile's instruction: quotes, escapes and variables.

use anyhow::{Result, bail};
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

pub type Variables = BTreeMap<String, String>;

const MAX_NESTING: usize = 16;

pub struct Expander<'a> {
    pub variables: &'a Variables,
    pub escape: char,
}

type Rest<'a> = Peekable<Chars<'a>>;

fn take_name(rest: &mut Rest) -> String {
    std::iter::from_fn(|| rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '_')).collect()
}

impl Expander<'_> {
    /// Reads what follows a `$`.
    fn variable(&self, rest: &mut Rest, depth: usize) -> Result<String> {
        let has_braces = rest.next_if_eq(&'{').is_some();
        let name = take_name(rest);
        let value = self.variables.get(&name).cloned();
        if !has_braces {
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        let counts_empty_as_unset = rest.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(counts_empty_as_unset && value.is_empty()));
        let operator = rest.next().filter(|_| !name.is_empty() && depth < MAX_NESTING);
        let mut operand = || {
            let word = self.word(rest, |c| c == '}', depth + 1)?;
            if rest.next().is_some() { Ok(word) } else { bail!("`${{{name}` has no `}}`") }
        };
        Ok(match operator {
            Some('}') => value.unwrap_or_default(),
            Some('-') => value.unwrap_or(operand()?),
            Some('+') => Some(operand()?).filter(|_| value.is_some()).unwrap_or_default(),
            _ => bail!("`${{{name}…` must be `${{NAME}}`, `${{NAME:-DEFAULT}}` or `${{NAME:+VALUE}}`"),
        })
    }

    /// Reads up to a character that `is_end` accepts outside quotes.
    fn word(&self, rest: &mut Rest, is_end: fn(char) -> bool, depth: usize) -> Result<String> {
        let (mut word, mut quote) = (String::new(), None);
        while let Some(c) = rest.next_if(|c| quote.is_some() || !is_end(*c)) {
            match (quote, c) {
                (None, '"' | '\'') => quote = Some(c),
                (Some(open), _) if c == open => quote = None,
                (Some('\''), _) => word.push(c),
                (_, '$') => word += &self.variable(rest, depth)?,
                _ if c == self.escape => {
                    let is_escaped = |next: &char| quote.is_none() || ['"', '$', self.escape].contains(next);
                    word.push(rest.next_if(is_escaped).unwrap_or(c));
                }
                _ => word.push(c),
            }
        }
        match quote {
            Some(quote) => bail!("a `{quote}` is never closed"),
            None => Ok(word),
        }
    }

    /// The text as one word.
    pub fn whole(&self, text: &str) -> Result<String> {
        self.word(&mut text.chars().peekable(), |_| false, 0)
    }

    pub fn words(&self, text: &str) -> Result<Vec<String>> {
        let (mut rest, mut words) = (text.chars().peekable(), Vec::new());
        while let Some(&c) = rest.peek() {
            if c.is_whitespace() {
                rest.next();
            } else {
                words.push(self.word(&mut rest, char::is_whitespace, 0)?);
            }
        }
        Ok(words)
    }

    /// A here-document's text, in which quotes mean nothing.
    pub fn document(&self, text: &str) -> Result<String> {
        let (mut rest, mut expanded) = (text.chars().peekable(), String::new());
        while let Some(c) = rest.next() {
            match c {
                '$' => expanded += &self.variable(&mut rest, 0)?,
                '\\' => expanded.push(rest.next_if(|next| matches!(next, '$' | '\\')).unwrap_or(c)),
                _ => expanded.push(c),
            }
        }
        Ok(expanded)
    }
}

#[test]
fn words_are_read_as_docker_reads_them() {
    let variables = Variables::from([("A".into(), "x y".into()), ("EMPTY".into(), String::new())]);
    let expander = Expander { variables: &variables, escape: '\\' };
    let text = r#"a=$A b="$A \" \n" c='$A' d=\$A e=${NONE:-${A}z} f=${EMPTY-1}${EMPTY:-2} g=${A:+3}${NONE:+4} h=5\ $"#;
    let expected = ["a=x y", r#"b=x y " \n"#, "c=$A", "d=$A", "e=x yz", "f=2", "g=3", "h=5 $"];
    assert_eq!(expander.words(text).unwrap(), expected);
    for bad in ["\"open", "${A", "${A:-b", "${A%b}", "${}", &"${A:-".repeat(10_000)] {
        assert!(expander.words(bad).is_err(), "{bad}");
    }
}
