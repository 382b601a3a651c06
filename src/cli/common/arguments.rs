//! Reads a command line as Kafka's scripts would.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::{Command, Parser};

use super::zookeeper;

/// `words` begins with the program's name. A request for help also comes back as an error, a [`clap::Error`].
pub fn parse<P: Parser>(mut words: Vec<OsString>) -> Result<P> {
    let mut command = P::command();
    let linked = words.first().and_then(|program| linked_tool(program.as_ref())).map(str::to_owned);
    let name = linked.as_deref().or_else(|| words.get(1)?.to_str());
    if let Some(tool) = name.and_then(|name| command.find_subcommand(name)) {
        double_single_dashes(tool, &mut words);
        if tool.get_arguments().any(|flag| flag.get_long() == Some("bootstrap-server")) {
            zookeeper::refuse(&words)?;
        }
    }
    if let Some(name) = linked {
        words.splice(..1, [command.get_name().into(), name.into()]);
    }
    let mut matches = command.try_get_matches_from_mut(words)?;
    Ok(P::from_arg_matches_mut(&mut matches)?)
}

/// For a flag that takes `KEY=VALUE`. The value may hold more equals signs.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// `topics` for `bin/kafka-topics.sh`, and for `kafka-topics`, as some packages call it.
fn linked_tool(program: &Path) -> Option<&str> {
    let name = program.file_name()?.to_str()?.strip_prefix("kafka-")?;
    Some(name.strip_suffix(".sh").unwrap_or(name))
}

/// Kafka's tools take `-topic` for `--topic`, and its start script is always given `-daemon`.
fn double_single_dashes(tool: &Command, words: &mut [OsString]) {
    let mut is_value = false;
    for word in words.iter_mut().skip(1) {
        let text = word.to_str().filter(|_| !std::mem::take(&mut is_value)).unwrap_or_default();
        let Some(undashed) = text.strip_prefix("--").or_else(|| text.strip_prefix('-')) else { continue };
        let name = undashed.split('=').next().unwrap_or_default();
        let named = |flag: &&clap::Arg| {
            flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default()).any(|long| long == name)
        };
        if let Some(flag) = tool.get_arguments().find(named) {
            let may_stand_alone = flag.get_num_args().is_some_and(|count| count.min_values() == 0);
            is_value = flag.get_action().takes_values() && !may_stand_alone && name == undashed;
            *word = format!("--{undashed}").into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Parser)]
    #[command(name = "logboom")]
    enum Tools {
        Topics {
            #[arg(long, allow_hyphen_values = true)]
            topic: String,
            #[arg(long)]
            list: bool,
        },
    }

    fn parsed(line: &str) -> Tools {
        parse(line.split(' ').map(OsString::from).collect()).unwrap()
    }

    #[test]
    fn a_link_names_the_subcommand() {
        for program in ["logboom topics", "/opt/kafka/bin/kafka-topics.sh", "kafka-topics"] {
            assert_eq!(parsed(&format!("{program} --topic t")), Tools::Topics { topic: "t".into(), list: false });
        }
    }

    #[test]
    fn one_dash_does_for_a_flag_and_leaves_a_value_alone() {
        assert_eq!(parsed("logboom topics -list -topic=t"), Tools::Topics { topic: "t".into(), list: true });
        assert_eq!(parsed("logboom topics -topic -list"), Tools::Topics { topic: "-list".into(), list: false });
    }
}
