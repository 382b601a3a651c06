//! `logboom consumer-groups --list`

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use logboom_client::Admin;
use serde::Serialize;

use crate::cli::common::Table;

const STATES: &[&str] =
    &["Empty", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Stable", "Dead"];
const TYPES: &[&str] = &["Classic", "Consumer"];

/// The values that a column may have. A column that is `None` is not printed.
#[derive(Default)]
pub struct Filter {
    states: Option<Vec<&'static str>>,
    types: Option<Vec<&'static str>>,
}

impl Filter {
    pub fn new(states: Option<&str>, types: Option<&str>) -> Result<Filter> {
        let states = states.map(|list| chosen("state", list, STATES)).transpose()?;
        Ok(Filter { states, types: types.map(|list| chosen("type", list, TYPES)).transpose()? })
    }
}

/// An empty list chooses everything.
fn chosen(what: &str, list: &str, all: &[&'static str]) -> Result<Vec<&'static str>> {
    let find = |word: &str| {
        spelling(word.trim(), all).with_context(|| format!("{word:?} is not a {what}; there are {}", all.join(", ")))
    };
    if list.is_empty() { Ok(all.to_vec()) } else { list.split(',').map(find).collect() }
}

fn spelling(word: &str, all: &[&'static str]) -> Option<&'static str> {
    all.iter().copied().find(|name| name.eq_ignore_ascii_case(word))
}

#[derive(Serialize)]
pub struct Listing {
    groups: Vec<Listed>,
    #[serde(skip)]
    filter: Filter,
}

#[derive(Serialize)]
struct Listed {
    group: String,
    #[serde(rename = "type")]
    kind: &'static str,
    state: String,
}

pub async fn list(admin: &Admin, filter: Filter) -> Result<Listing> {
    let allows = |chosen: &Option<Vec<&str>>, value: &str| chosen.as_ref().is_none_or(|chosen| chosen.contains(&value));
    let groups = admin.list_groups().await?.into_iter().filter(|(_, listing)| listing.is_of_consumers());
    let groups = groups
        .filter_map(|(group, told)| Some(Listed { group, kind: spelling(&told.kind, TYPES)?, state: told.state }))
        .filter(|listed| allows(&filter.states, &listed.state) && allows(&filter.types, listed.kind));
    Ok(Listing { groups: groups.collect(), filter })
}

pub async fn ids(admin: &Admin) -> Result<Vec<String>> {
    Ok(list(admin, Filter::default()).await?.groups.into_iter().map(|listed| listed.group).collect())
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Filter { states, types } = &self.filter;
        if states.is_none() && types.is_none() {
            return self.groups.iter().try_for_each(|listed| writeln!(f, "{}", listed.group));
        }
        let mut table = Table::new(["GROUP", "TYPE", "STATE"]);
        self.groups.iter().for_each(|listed| table.row([&listed.group, listed.kind, &listed.state]));
        table.keep_if(types.is_some(), &["TYPE"]).keep_if(states.is_some(), &["STATE"]).fmt(f)
    }
}
