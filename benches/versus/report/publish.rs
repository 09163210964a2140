//! Puts rows of the last run into the tables, charts and CSV files of `docs/`.

use std::fs;
use std::path::Path;

use super::{Row, csv, data_files, markdown, write};
use crate::target_folder;
use crate::workloads::{self, Workload};

const PAGE: &str = "performance.md";

fn read(folder: &Path, name: &str) -> Result<String, String> {
    let path = folder.join(name);
    fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))
}

fn read_rows(folder: &Path) -> Result<Vec<Row>, String> {
    Ok(csv::read(&read(folder, "versus.csv")?, &read(folder, "samples.csv")?))
}

/// Replaces the table under the heading `title`, or adds one at the end of that section.
fn replace_table(page: &mut String, title: &str, table: &str) -> Result<(), String> {
    let heading = format!("\n### {title}\n");
    let start = page.find(&heading).ok_or(format!("{PAGE} has no heading {title:?}"))?;
    let start = start + heading.len();
    let end = page[start..].find("\n#").map_or(page.len(), |length| start + length);
    let section = &page[start..end];
    let (before, after) = match section.split_once("\n|") {
        Some((before, rest)) => (before, rest.find("\n\n").map_or("", |end| &rest[end + 1..])),
        None => (section, ""),
    };
    let section = format!("{before}\n{table}{after}");
    page.replace_range(start..end, &section);
    Ok(())
}

/// Publishes those of `wanted` that the last run measured. Every other row keeps its samples.
pub fn publish(wanted: &[Workload]) -> Result<(), String> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
    let mut rows = read_rows(target_folder())?;
    rows.retain(|row| wanted.iter().any(|workload| workload.name == row.workload.name));
    if rows.is_empty() {
        return Err("the last run measured none of those workloads".into());
    }
    // Samples are compared round by round, so one row cannot be made of two runs.
    if let Some(row) = rows.iter().find(|row| row.cells.len() < row.workload.runtimes.len()) {
        return Err(format!("the last run left runtimes out of {}", row.workload.name));
    }
    let names: Vec<_> = rows.iter().map(|row| row.workload.name.clone()).collect();
    rows.extend(read_rows(&docs)?.into_iter().filter(|row| !names.contains(&row.workload.name)));
    let order = workloads::all();
    rows.sort_by_key(|row| order.iter().position(|known| known.name == row.workload.name));

    let mut page = read(&docs, PAGE)?;
    for table in markdown::results(&rows) {
        replace_table(&mut page, table.title, &table.text)?;
    }
    write(&docs, PAGE, &page)?;
    for (name, text) in data_files(&rows) {
        write(&docs, name, &text)?;
    }
    println!("{}", markdown::losses(&rows).with_heading());
    eprintln!("published {} in {}", names.join(", "), docs.display());
    Ok(())
}
