//! Keeps the tables of `docs/settings.md` equal to [`SETTINGS`].

use super::{Kind, SETTINGS, Setting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const MARK: &str =
    "<!-- The rest is written from src/config/table.rs by `UPDATE_DOCS=1 cargo test --lib reference`. -->\n";

fn table(title: &str, columns: &str, belongs: impl Fn(&Setting) -> bool) -> String {
    let rows: String = SETTINGS.iter().filter(|setting| belongs(setting)).map(row).collect();
    format!("\n## {title}\n\n| {columns} | Type and range | Default | Meaning |\n|---|---|---|---|\n{rows}")
}

fn row(setting: &Setting) -> String {
    let mut names: Vec<_> = setting.topic.or(setting.group).into_iter().chain(setting.broker).map(code).collect();
    names.dedup();
    if setting.broker.is_none() {
        names.push("(topics only)".into());
    }
    if setting.dynamic && setting.topic.is_none() {
        names.push("(dynamic)".into());
    }
    let default = setting.default.filter(|default| !default.is_empty()).map_or("unset".into(), code);
    format!("| {} | {} | {default} | {} |\n", names.join("<br>"), range(setting.kind), setting.documentation())
}

fn range(kind: Kind) -> String {
    let choices = |all: &[&str]| all.iter().copied().map(code).collect::<Vec<_>>().join(", ");
    match kind {
        Kind::Bool => "boolean".into(),
        Kind::Int(min) => format!("int, from {min}"),
        Kind::Long(i64::MIN) => "long".into(),
        Kind::Long(min) => format!("long, from {min}"),
        Kind::Between(min, max) => format!("int, {min} to {max}"),
        Kind::Ratio => "double, 0 to 1".into(),
        Kind::Rate => "double, from 1".into(),
        Kind::Text => "string".into(),
        Kind::Id => "UUID in 22 characters".into(),
        Kind::OneOf(all) => format!("one of {}", choices(all)),
        Kind::List => "list".into(),
        Kind::ListOf(all) => format!("list of {}", choices(all)),
    }
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

#[test]
fn the_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let both = "On a topic<br>On a node";
    let current = [
        page.split_once(MARK).expect("the page has lost its mark").0,
        MARK,
        &table("Node settings", "Name", |it| it.topic.or(it.group).is_none()),
        &table("Group settings", "On a group<br>On a node", |it| it.group.is_some()),
        &table("Topic settings", both, |it| it.topic.is_some() && it.only_with.is_none()),
        &table("Topic settings for tiered storage and share groups", both, |it| it.only_with.is_some()),
    ]
    .concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is out of date; run `UPDATE_DOCS=1 cargo test --lib reference`");
    }
}
