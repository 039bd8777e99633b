//! The one table of figures, in `docs/benchmarks.md`.

use davit_tests::lab::source;

fn measure(row: &str) -> Option<&str> {
    row.split(" | ").next()
}

pub fn put(row: &str) {
    println!("{row}");
    let path = source("docs/benchmarks.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let mut lines: Vec<_> = page.lines().collect();
    let first = lines.iter().position(|line| line.starts_with("| Measure |")).unwrap();
    let end = first + lines[first..].iter().take_while(|line| line.starts_with('|')).count();
    match lines[first..end].iter_mut().find(|line| measure(line) == measure(row)) {
        Some(line) => *line = row,
        None => lines.insert(end, row),
    }
    std::fs::write(path, lines.join("\n") + "\n").unwrap();
}
