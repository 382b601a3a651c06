//! Turns a command from the days of ZooKeeper into one that works.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};

/// Fails if the command line has `--zookeeper`, and shows what to run in its place.
pub fn refuse(words: &[OsString]) -> Result<()> {
    let words: Vec<&[u8]> = words.iter().map(|word| word.as_bytes()).collect();
    match without_zookeeper(&words) {
        Some(line) => bail!("there is no ZooKeeper to ask. If the brokers are on the same hosts, run:\n\n{line}"),
        None => Ok(()),
    }
}

fn without_zookeeper(words: &[&[u8]]) -> Option<String> {
    let is_flag = |word: &[u8], name: &str| {
        let name_part = word.split(|&byte| byte == b'=').next().unwrap_or_default();
        word.starts_with(b"-") && String::from_utf8_lossy(name_part).trim_start_matches('-') == name
    };
    words.iter().find(|word| is_flag(word, "zookeeper"))?;
    let mut has_brokers = words.iter().any(|word| is_flag(word, "bootstrap-server") || is_flag(word, "broker-list"));
    let (mut line, mut words) = (Vec::new(), words.iter().copied().peekable());
    while let Some(word) = words.next() {
        if !is_flag(word, "zookeeper") {
            line.push(quoted(word));
            continue;
        }
        let attached = word.splitn(2, |&byte| byte == b'=').nth(1);
        let ensemble = attached.or_else(|| words.next_if(|next| !next.starts_with(b"-"))).unwrap_or_default();
        if !std::mem::replace(&mut has_brokers, true) {
            line.extend(["--bootstrap-server".into(), quoted(brokers(&String::from_utf8_lossy(ensemble)).as_bytes())]);
        }
    }
    Some(line.join(" "))
}

/// `a:2181,b/chroot` gives `a:9092,b:9092`.
fn brokers(ensemble: &str) -> String {
    let mut brokers = Vec::new();
    for server in ensemble.split('/').next().unwrap_or_default().split(',').map(str::trim) {
        let host = server.rsplit_once(':').filter(|_| !server.ends_with(']')).map_or(server, |(host, _port)| host);
        let broker = format!("{}:9092", if host.is_empty() { "localhost" } else { host });
        if !brokers.contains(&broker) {
            brokers.push(broker);
        }
    }
    brokers.join(",")
}

/// One word for a shell. A terminal would act on control characters, so those are spelt out, as are bytes that are
/// not text.
fn quoted(word: &[u8]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,=@+".contains(c);
    match std::str::from_utf8(word) {
        Ok(text) if !text.is_empty() && text.chars().all(is_plain) => text.to_owned(),
        Ok(text) if !text.contains(char::is_control) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(line: &str) -> Option<String> {
        without_zookeeper(&line.split(' ').map(str::as_bytes).collect::<Vec<_>>())
    }

    #[test]
    fn keeps_the_hosts_and_drops_ports_and_chroot() {
        for (flag, brokers) in [
            ("--zookeeper a:2181,b,c:2182/kafka/prod", "a:9092,b:9092,c:9092"),
            ("--zookeeper=localhost:2181,localhost:2182", "localhost:9092"),
            ("-zookeeper [::1]:2181,[::2]", "'[::1]:9092,[::2]:9092'"),
            ("--zookeeper :2181", "localhost:9092"),
            ("--zookeeper", "localhost:9092"),
        ] {
            assert_eq!(advice(&format!("t {flag} --list")), Some(format!("t --bootstrap-server {brokers} --list")));
        }
    }

    #[test]
    fn brokers_that_are_named_already_stay() {
        assert_eq!(advice("t --zookeeper z:2181 --broker-list b:1").unwrap(), "t --broker-list b:1");
        assert_eq!(advice("t --topic zookeeper"), None);
    }

    #[test]
    fn a_shell_reads_back_each_word() {
        let words: [&[u8]; 8] = [b"", b"a b", b"it's", b"$(x) `y` *", b"~", b"a\n'\"\\\x1b!", b"\xff", "é!".as_bytes()];
        for word in words {
            let script = format!("printf %s {}", quoted(word));
            assert!(!script.contains(char::is_control));
            assert_eq!(std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }
}
